//! Weighted non-negative least squares on a sparse matrix, with standard errors.

/// How strongly a rate is drawn to its prior, which is the average of the samples that it ran in.
/// The prior settles what the data leave open.
const PRIOR_STRENGTH: f64 = 1e-3;

/// The passes of coordinate descent that make the rates non-negative.
const SWEEPS: usize = 60;

/// The rounds in which the squared residuals are shared out among the columns.
const NOISE_ROUNDS: usize = 30;

/// Every row is granted this share of the noise of an average busy one, so that none counts without
/// bound.
const MIN_NOISE: f64 = 0.1;

/// A cell of a sparse matrix.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub column: usize,
    pub value: f64,
}

/// A matrix of which each row lists only the cells that are not zero.
pub(super) struct SparseMatrix {
    pub columns: usize,
    pub rows: Vec<Vec<Entry>>,
}

impl SparseMatrix {
    /// The product of the matrix and a vector.
    fn times(&self, vector: &[f64]) -> impl Iterator<Item = f64> {
        self.rows.iter().map(move |row| {
            row.iter()
                .map(|entry| entry.value * vector[entry.column])
                .sum()
        })
    }

    /// The product of the matrix's transpose and a vector.
    fn transposed_times(&self, vector: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; self.columns];
        for (row, factor) in self.rows.iter().zip(vector) {
            for entry in row {
                product[entry.column] += entry.value * factor;
            }
        }
        product
    }

    /// The matrix of the normal equations, in which each row counts with its weight.
    fn normal_matrix(&self, weights: &[f64]) -> Vec<Vec<f64>> {
        let mut normal = vec![vec![0.0; self.columns]; self.columns];
        for (row, weight) in self.rows.iter().zip(weights) {
            for a in row {
                for b in row {
                    normal[a.column][b.column] += weight * a.value * b.value;
                }
            }
        }
        normal
    }

    /// The matrix that has 1 wherever this one has an entry.
    fn pattern(&self) -> SparseMatrix {
        let rows = self.rows.iter().map(|row| {
            row.iter()
                .map(|entry| Entry {
                    value: 1.0,
                    ..*entry
                })
                .collect()
        });
        SparseMatrix {
            columns: self.columns,
            rows: rows.collect(),
        }
    }

    /// How much each row should count, from the residuals of a fit in which all counted alike. Each
    /// column is taken to add a noise of its own to the rows that it is in, so that an uneven
    /// kernel does not drown the quiet ones.
    fn weights(&self, residuals: &[f64]) -> Vec<f64> {
        let pattern = self.pattern();
        let busy_rows = self.rows.iter().filter(|row| row.len() > 1).count().max(1);
        let usual_square = (dot(residuals, residuals) / busy_rows as f64).max(f64::EPSILON);
        let squares: Vec<f64> = residuals
            .iter()
            .map(|residual| residual * residual / usual_square)
            .collect();

        let counts = pattern.transposed_times(&vec![1.0; squares.len()]);
        let mut noises = vec![1.0; self.columns];
        for _ in 0..NOISE_ROUNDS {
            let row_excess: Vec<f64> = pattern
                .times(&noises)
                .zip(&squares)
                .map(|(noise, square)| square / noise)
                .collect();
            let column_excess = pattern.transposed_times(&row_excess);
            for (column, noise) in noises.iter_mut().enumerate() {
                *noise =
                    (*noise * column_excess[column] / counts[column].max(1.0)).max(f64::EPSILON);
            }
        }
        pattern
            .times(&noises)
            .map(|noise| 1.0 / (noise + MIN_NOISE))
            .collect()
    }

    /// For each column, the number of rows in which it has an entry.
    pub fn entries_per_column(&self) -> Vec<u32> {
        let mut counts = vec![0; self.columns];
        for entry in self.rows.iter().flatten() {
            counts[entry.column] += 1;
        }
        counts
    }
}

/// The rates with which a matrix best explains some values.
pub(super) struct Fit {
    /// The rate of each column.
    pub rates: Vec<f64>,
    /// The residual of each row, times the row's weight.
    residuals: Vec<f64>,
    /// The prior of each rate, times its strength.
    priors: Vec<f64>,
    factor: Cholesky,
}

/// The two errors of a weighted sum of rates.
pub(super) struct Errors {
    /// The standard error, which allows each row a variance of its own.
    pub standard: f64,
    /// How far the sum would move if each prior were wrong by its own size.
    pub prior: f64,
}

impl Fit {
    /// A fit in which all rows count alike.
    pub fn plain(matrix: &SparseMatrix, values: &[f64]) -> Option<Self> {
        Self::new(matrix, values, &vec![1.0; values.len()])
    }

    /// A fit in which noisy rows count less.
    pub fn weighted(matrix: &SparseMatrix, values: &[f64]) -> Option<Self> {
        let weights = matrix.weights(&Self::plain(matrix, values)?.residuals);
        Self::new(matrix, values, &weights)
    }

    fn new(matrix: &SparseMatrix, values: &[f64], weights: &[f64]) -> Option<Self> {
        // The first column is the background, which is expected to be nothing.
        let is_work: Vec<f64> = (0..matrix.columns)
            .map(|column| column.min(1) as f64)
            .collect();
        let busy = matrix.transposed_times(&weigh(matrix.times(&is_work), weights));
        let sums = matrix.transposed_times(&weigh(values.iter().copied(), weights));

        let mut normal = matrix.normal_matrix(weights);
        let mut priors = Vec::with_capacity(matrix.columns);
        for column in 0..matrix.columns {
            let strength = (normal[column][column] * PRIOR_STRENGTH).max(1.0);
            normal[column][column] += strength;
            priors.push(strength * is_work[column] * sums[column] / busy[column].max(1.0));
        }
        let target: Vec<f64> = sums
            .iter()
            .zip(&priors)
            .map(|(sum, prior)| sum + prior)
            .collect();

        let factor = Cholesky::new(&normal)?;
        let mut rates: Vec<f64> = factor
            .solve(&target)
            .into_iter()
            .map(|rate| rate.max(0.0))
            .collect();
        for _ in 0..SWEEPS {
            for (column, line) in normal.iter().enumerate() {
                rates[column] =
                    (rates[column] + (target[column] - dot(line, &rates)) / line[column]).max(0.0);
            }
        }

        let residuals = values
            .iter()
            .zip(matrix.times(&rates))
            .map(|(value, fitted)| value - fitted);
        let residuals = weigh(residuals, weights);
        Some(Fit {
            rates,
            residuals,
            priors,
            factor,
        })
    }

    /// The squared error that a plain fit leaves.
    pub fn misfit(&self) -> f64 {
        dot(&self.residuals, &self.residuals)
    }

    /// The errors of the sum of the rates times `factors`.
    pub fn errors(&self, matrix: &SparseMatrix, factors: &[f64]) -> Errors {
        let influence = self.factor.solve(factors);
        let row_influence: Vec<f64> = matrix.times(&influence).collect();
        Errors {
            standard: norm_of_products(&row_influence, &self.residuals),
            prior: norm_of_products(&influence, &self.priors),
        }
    }
}

fn weigh(values: impl Iterator<Item = f64>, weights: &[f64]) -> Vec<f64> {
    values
        .zip(weights)
        .map(|(value, weight)| value * weight)
        .collect()
}

/// The Euclidean norm of the element-wise product.
fn norm_of_products(a: &[f64], b: &[f64]) -> f64 {
    a.iter()
        .zip(b)
        .map(|(a, b)| (a * b).powi(2))
        .sum::<f64>()
        .sqrt()
}

/// The dot product, up to the end of the shorter vector. Several sums side by side let the compiler
/// use SIMD.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let length = a.len().min(b.len());
    let (a_chunks, a_rest) = a[..length].as_chunks::<8>();
    let (b_chunks, b_rest) = b[..length].as_chunks::<8>();

    let mut sums = [0.0; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    a_rest
        .iter()
        .zip(b_rest)
        .map(|(a, b)| a * b)
        .chain(sums)
        .sum()
}

/// The rows of a lower triangle, whose product with its transpose is the matrix that it was made
/// from.
struct Cholesky(Vec<Vec<f64>>);

impl Cholesky {
    /// Factorises `matrix`, or gives `None` if it is not positive definite.
    fn new(matrix: &[Vec<f64>]) -> Option<Self> {
        let mut factor = Cholesky(Vec::with_capacity(matrix.len()));
        for (index, row) in matrix.iter().enumerate() {
            let mut line = factor.forward(row);
            let square = row[index] - dot(&line, &line);
            if square <= 0.0 || square.is_nan() {
                return None;
            }
            line.push(square.sqrt());
            factor.0.push(line);
        }
        Some(factor)
    }

    /// Solves the triangle, as far as it has been computed, by forward substitution.
    fn forward(&self, target: &[f64]) -> Vec<f64> {
        let mut solution = Vec::with_capacity(self.0.len() + 1);
        for (index, line) in self.0.iter().enumerate() {
            solution.push((target[index] - dot(line, &solution)) / line[index]);
        }
        solution
    }

    /// The vector that the matrix maps to `target`.
    fn solve(&self, target: &[f64]) -> Vec<f64> {
        let mut solution = self.forward(target);
        for (index, line) in self.0.iter().enumerate().rev() {
            let settled = solution[index] / line[index];
            solution[index] = settled;
            for (open, cell) in solution[..index].iter_mut().zip(line) {
                *open -= cell * settled;
            }
        }
        solution
    }
}
