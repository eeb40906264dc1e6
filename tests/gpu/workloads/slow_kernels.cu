// Kernels with one textbook fault each, and tuned ones with none. A comment `FAULT: kind` marks each faulty line.
// Usage: slow_kernels ROUNDS
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int SIDE = 8192;
constexpr int TILE = 32;
constexpr int ROWS = 8;
constexpr int BLOCK = 256;

__global__ void transpose_direct(float *out, const float *in) {
    int column = blockIdx.x * TILE + threadIdx.x;
    int row = blockIdx.y * TILE + threadIdx.y;
    for (int step = 0; step < TILE; step += ROWS) {
        float value = in[(row + step) * SIDE + column];
        out[column * SIDE + row + step] = value;  // FAULT: uncoalesced
    }
}

__global__ void transpose_square_tile(float *out, const float *in) {
    __shared__ float tile[TILE][TILE];
    for (int row = threadIdx.y; row < TILE; row += ROWS) {
        tile[row][threadIdx.x] = in[(blockIdx.y * TILE + row) * SIDE + blockIdx.x * TILE + threadIdx.x];
    }
    __syncthreads();
    for (int row = threadIdx.y; row < TILE; row += ROWS) {
        float value = tile[threadIdx.x][row];  // FAULT: bank_conflicts
        out[(blockIdx.x * TILE + row) * SIDE + blockIdx.y * TILE + threadIdx.x] = value;
    }
}

__global__ void transpose_tuned(float *out, const float *in) {
    __shared__ float tile[TILE][TILE + 1];
    for (int step = 0; step < TILE; step += ROWS) {
        int row = threadIdx.y + step;
        tile[row][threadIdx.x] = in[(blockIdx.y * TILE + row) * SIDE + blockIdx.x * TILE + threadIdx.x];
    }
    __syncthreads();
    for (int step = 0; step < TILE; step += ROWS) {
        int row = threadIdx.y + step;
        out[(blockIdx.x * TILE + row) * SIDE + blockIdx.y * TILE + threadIdx.x] = tile[threadIdx.x][row];
    }
}

__global__ void sum_in_one_place(float *out, const float *in) {
    float value = in[blockIdx.x * BLOCK + threadIdx.x];
    atomicAdd(out, value);  // FAULT: atomics
}

__global__ void decay(float *out, const float *in) {
    int index = blockIdx.x * BLOCK + threadIdx.x;
    float value = in[index];
    for (int step = 0; step < 64; step++) {
        value = value * 0.999 + 0.001;  // FAULT: double_precision
    }
    out[index] = value;
}

__global__ void private_histogram(float *out, const float *in) {
    int index = blockIdx.x * BLOCK + threadIdx.x;
    float bins[128] = {};  // FAULT: local_memory
    for (int step = 0; step < 16; step++) {
        int bin = (static_cast<int>(in[index + step * BLOCK]) + index * 7 + step) % 128;
        bins[bin] += 1;  // FAULT: local_memory
    }
    out[index] = bins[index % 128];
}

__global__ void uneven_loop(float *out, const float *in) {
    int index = blockIdx.x * BLOCK + threadIdx.x;
    float value = in[index];
    int steps = threadIdx.x % 32 == 0 ? 1024 : 8;
    for (int step = 0; step < steps; step++) {  // FAULT: divergence
        value = value * value * 0.5f + 0.25f;   // FAULT: divergence
    }
    out[index] = value;
}

__global__ void copy_in_fours(float4 *out, const float4 *in) {
    int index = blockIdx.x * BLOCK + threadIdx.x;
    out[index] = in[index];
}

__global__ void decay_of_doubles(double *out, const double *in) {
    int index = blockIdx.x * BLOCK + threadIdx.x;
    double value = in[index];
    for (int step = 0; step < 256; step++) {
        value = value * 0.999 + 0.001;
    }
    out[index] = value;
}

int main(int count, char **words) {
    int rounds = count > 1 ? atoi(words[1]) : 200;
    size_t bytes = sizeof(float) * SIDE * SIDE;
    float *in = nullptr;
    float *out = nullptr;
    cudaMalloc(&in, bytes);
    cudaMalloc(&out, bytes);
    cudaMemset(in, 0, bytes);

    dim3 tiles(SIDE / TILE, SIDE / TILE);
    dim3 threads(TILE, ROWS);
    for (int round = 0; round < rounds; round++) {
        transpose_direct<<<tiles, threads>>>(out, in);
        transpose_square_tile<<<tiles, threads>>>(out, in);
        transpose_tuned<<<tiles, threads>>>(out, in);
        sum_in_one_place<<<2048, BLOCK>>>(out, in);
        copy_in_fours<<<65536, BLOCK>>>(reinterpret_cast<float4 *>(out), reinterpret_cast<float4 *>(in));
        decay_of_doubles<<<65536, BLOCK>>>(reinterpret_cast<double *>(out), reinterpret_cast<double *>(in));
        decay<<<65536, BLOCK>>>(out, in);
        private_histogram<<<8192, BLOCK>>>(out, in);
        uneven_loop<<<16384, BLOCK>>>(out, in);
        cudaDeviceSynchronize();
    }

    std::vector<float> result(1 << 24);
    cudaError_t status = cudaMemcpy(result.data(), out, result.size() * sizeof(float), cudaMemcpyDeviceToHost);
    double sum = 0;
    for (float value : result) {
        sum += value;
    }
    printf("result=%.6f\n", sum);
    return status == cudaSuccess ? 0 : 1;
}
