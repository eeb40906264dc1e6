//! Weighted non-negative least squares on a sparse matrix, with standard errors.

/// How strongly a rate is drawn to the average of the samples that it ran in. It settles what the data leave open.
const PULL: f64 = 1e-3;
const SWEEPS: usize = 60;

/// Rounds of sharing the squared residuals out among the columns.
const NOISE_ROUNDS: usize = 30;
/// Every row is granted this share of the noise of an average busy one, so that none counts without bound.
const MIN_NOISE: f64 = 0.1;

pub struct Rows {
    pub columns: usize,
    /// For each row, the columns that are not zero.
    pub cells: Vec<Vec<(usize, f64)>>,
}

impl Rows {
    fn times(&self, vector: &[f64]) -> impl Iterator<Item = f64> {
        self.cells.iter().map(move |row| row.iter().map(|&(column, cell)| cell * vector[column]).sum())
    }

    fn transposed_times(&self, vector: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; self.columns];
        for (row, factor) in self.cells.iter().zip(vector) {
            row.iter().for_each(|&(column, cell)| product[column] += cell * factor);
        }
        product
    }

    /// How much each row should count, from the residuals of a fit in which all counted alike. Each column is taken to
    /// add a noise of its own to the rows that it is in, so an uneven kernel does not drown the quiet ones.
    fn weights(&self, residuals: &[f64]) -> Vec<f64> {
        let cells = self.cells.iter().map(|row| row.iter().map(|&(column, _)| (column, 1.0)).collect()).collect();
        let present = Rows { columns: self.columns, cells };
        let busy_rows = self.cells.iter().filter(|row| row.len() > 1).count().max(1);
        let usual = (dot(residuals, residuals) / busy_rows as f64).max(f64::EPSILON);
        let squares: Vec<f64> = residuals.iter().map(|residual| residual * residual / usual).collect();
        let (counts, mut noises) = (present.transposed_times(&vec![1.0; squares.len()]), vec![1.0; self.columns]);
        for _ in 0..NOISE_ROUNDS {
            let excess: Vec<f64> = present.times(&noises).zip(&squares).map(|(noise, square)| square / noise).collect();
            for ((noise, excess), count) in noises.iter_mut().zip(present.transposed_times(&excess)).zip(&counts) {
                *noise = (*noise * excess / count.max(1.0)).max(f64::EPSILON);
            }
        }
        present.times(&noises).map(|noise| 1.0 / (noise + MIN_NOISE)).collect()
    }

    /// For each column, the rows in which it is not zero.
    pub fn counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.columns];
        self.cells.iter().flatten().for_each(|&(column, _)| counts[column] += 1);
        counts
    }
}

pub struct Fit {
    /// One for each column.
    pub rates: Vec<f64>,
    /// Each times its row's weight.
    residuals: Vec<f64>,
    /// What each rate is drawn to, times how strongly.
    pulls: Vec<f64>,
    factor: Cholesky,
}

impl Fit {
    /// All rows count alike.
    pub fn plain(rows: &Rows, values: &[f64]) -> Option<Self> {
        Self::new(rows, values, &vec![1.0; values.len()])
    }

    /// Noisy rows count less.
    pub fn weighted(rows: &Rows, values: &[f64]) -> Option<Self> {
        Self::new(rows, values, &rows.weights(&Self::plain(rows, values)?.residuals))
    }

    fn new(rows: &Rows, values: &[f64], weights: &[f64]) -> Option<Self> {
        let mut normal = vec![vec![0.0; rows.columns]; rows.columns];
        for (row, weight) in rows.cells.iter().zip(weights) {
            for &(a, cell) in row {
                row.iter().for_each(|&(b, other)| normal[a][b] += weight * cell * other);
            }
        }
        let strengths: Vec<f64> = (0..rows.columns).map(|column| (normal[column][column] * PULL).max(1.0)).collect();
        strengths.iter().enumerate().for_each(|(column, strength)| normal[column][column] += strength);
        let factor = Cholesky::new(&normal)?;
        let weigh = |vector: Vec<f64>| vector.iter().zip(weights).map(|(it, weight)| it * weight).collect::<Vec<_>>();
        // The first column is the background, which is expected to be nothing.
        let is_work: Vec<f64> = (0..rows.columns).map(|column| column.min(1) as f64).collect();
        let busy = rows.transposed_times(&weigh(rows.times(&is_work).collect()));
        let sums = rows.transposed_times(&weigh(values.to_vec()));
        let pull = |column: usize| strengths[column] * is_work[column] * sums[column] / busy[column].max(1.0);
        let pulls: Vec<f64> = (0..rows.columns).map(pull).collect();
        let target: Vec<f64> = sums.iter().zip(&pulls).map(|(sum, pull)| sum + pull).collect();

        let mut rates: Vec<f64> = factor.solve(&target).into_iter().map(|rate| rate.max(0.0)).collect();
        for (column, line) in std::iter::repeat_n(normal.iter().enumerate(), SWEEPS).flatten() {
            rates[column] = (rates[column] + (target[column] - dot(line, &rates)) / line[column]).max(0.0);
        }
        let residuals = weigh(values.iter().zip(rows.times(&rates)).map(|(value, fitted)| value - fitted).collect());
        Some(Fit { rates, residuals, pulls, factor })
    }

    /// The squared error that a plain fit leaves.
    pub fn misfit(&self) -> f64 {
        dot(&self.residuals, &self.residuals)
    }

    /// Two errors of the sum of the rates times `factors`: the standard error, which allows each row a variance of its
    /// own, and how far the sum would move if what the rates are drawn to were wrong by its own size.
    pub fn errors(&self, rows: &Rows, factors: &[f64]) -> (f64, f64) {
        let influence = self.factor.solve(factors);
        let of_rows: Vec<f64> = rows.times(&influence).collect();
        let norm = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| (a * b).powi(2)).sum::<f64>().sqrt();
        (norm(&of_rows, &self.residuals), norm(&influence, &self.pulls))
    }
}

/// Up to the end of the shorter. Several sums side by side let the compiler use vectors.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (length, mut sums) = (a.len().min(b.len()), [0.0; 8]);
    let ((a, a_rest), (b, b_rest)) = (a[..length].as_chunks::<8>(), b[..length].as_chunks::<8>());
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).sum()
}

/// The rows of a lower triangle, whose product with its transpose is the matrix.
struct Cholesky(Vec<Vec<f64>>);

impl Cholesky {
    /// `None` unless the matrix is positive definite.
    fn new(matrix: &[Vec<f64>]) -> Option<Self> {
        let mut factor = Cholesky(Vec::with_capacity(matrix.len()));
        for (index, row) in matrix.iter().enumerate() {
            let mut line = factor.forward(row);
            line.push(Some(row[index] - dot(&line, &line)).filter(|rest| *rest > 0.0)?.sqrt());
            factor.0.push(line);
        }
        Some(factor)
    }

    fn forward(&self, target: &[f64]) -> Vec<f64> {
        let mut solution = Vec::with_capacity(self.0.len() + 1);
        for (index, line) in self.0.iter().enumerate() {
            solution.push((target[index] - dot(line, &solution)) / line[index]);
        }
        solution
    }

    fn solve(&self, target: &[f64]) -> Vec<f64> {
        let mut solution = self.forward(target);
        for (index, line) in self.0.iter().enumerate().rev() {
            let settled = solution[index] / line[index];
            solution[index] = settled;
            solution[..index].iter_mut().zip(line).for_each(|(open, cell)| *open -= cell * settled);
        }
        solution
    }
}
