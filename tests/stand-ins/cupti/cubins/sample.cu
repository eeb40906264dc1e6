// The kernels of the cubins beside this file. Tests name its lines, so add none above them.
__device__ __forceinline__ float fetch(const float *in, int index) {
    return in[index];
}

extern "C" __global__ void total(float *out, const float *in) {
    float value = fetch(in, threadIdx.x * 32);
    value = value * value;
    atomicAdd(out, value);
}

extern "C" __global__ void reverse(float4 *out, const float4 *in) {
    __shared__ float4 tile[64];
    tile[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = tile[63 - threadIdx.x];
}
