// Kernels that were written after the rules for faults. A comment `FAULT: kind` marks each faulty line.
// Usage: unseen_kernels ROUNDS
#include <cstdio>
#include <cstdlib>

constexpr int BLOCK = 256;
constexpr int PARTICLES = 1 << 23;
constexpr int SIDE = 1024;
constexpr int TILE = 32;

struct Particle {
    float position[3];
    float velocity[3];
    float mass;
    float charge;
    float history[8];
};

__global__ void weigh_particles(float *weights, const Particle *particles) {
    int index = blockIdx.x * BLOCK + threadIdx.x;
    float mass = particles[index].mass;  // FAULT: uncoalesced
    weights[index] = mass * 9.81f;
}

__global__ void multiply_by_transposed(float *out, const float *left, const float *right) {
    __shared__ float left_tile[TILE][TILE];
    __shared__ float right_tile[TILE][TILE];
    int row = blockIdx.y * TILE + threadIdx.y;
    int column = blockIdx.x * TILE + threadIdx.x;
    float sum = 0;
    for (int start = 0; start < SIDE; start += TILE) {
        left_tile[threadIdx.y][threadIdx.x] = left[row * SIDE + start + threadIdx.x];
        right_tile[threadIdx.y][threadIdx.x] = right[(blockIdx.x * TILE + threadIdx.y) * SIDE + start + threadIdx.x];
        __syncthreads();
        for (int k = 0; k < TILE; k++) {
            float of_left = left_tile[threadIdx.y][k];
            float of_right = right_tile[threadIdx.x][k];  // FAULT: bank_conflicts
            sum += of_left * of_right;
        }
        __syncthreads();
    }
    out[row * SIDE + column] = sum;
}

__global__ void mix_of_gaussians(float *out, const float *in) {
    int index = blockIdx.x * BLOCK + threadIdx.x;
    float value = in[index];
    float density = 0;
    for (int component = 0; component < 16; component++) {
        float distance = value - component;
        density += exp(-0.5 * distance * distance);  // FAULT: double_precision
    }
    out[index] = density;
}

int main(int count, char **words) {
    int rounds = count > 1 ? atoi(words[1]) : 200;
    Particle *particles = nullptr;
    float *out = nullptr;
    cudaMalloc(&particles, PARTICLES * sizeof(Particle));
    cudaMalloc(&out, PARTICLES * sizeof(float));
    cudaMemset(particles, 0, PARTICLES * sizeof(Particle));

    const float *in = reinterpret_cast<float *>(particles);
    for (int round = 0; round < rounds; round++) {
        weigh_particles<<<PARTICLES / BLOCK, BLOCK>>>(out, particles);
        multiply_by_transposed<<<dim3(SIDE / TILE, SIDE / TILE), dim3(TILE, TILE)>>>(out, in, in + SIDE * SIDE);
        mix_of_gaussians<<<PARTICLES / BLOCK, BLOCK>>>(out, in);
        cudaDeviceSynchronize();
    }

    float first = 0;
    cudaError_t status = cudaMemcpy(&first, out, sizeof first, cudaMemcpyDeviceToHost);
    printf("result=%.6f\n", first);
    return status == cudaSuccess ? 0 : 1;
}
