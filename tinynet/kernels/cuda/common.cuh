// Goes before every kernel.

#define DEVICE static __device__ __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(256)
#define UNROLL _Pragma("unroll")

// N neighbouring values, which move in one instruction.
template <int N, class T = float> struct alignas(N * sizeof(T)) Pack {
    T at[N];
};

template <int N, class T> DEVICE Pack<N, T> load(const T* source, bool is_inside = true) {
    Pack<N, T> values = {};
    if (is_inside) values = *(const Pack<N, T>*)source;
    return values;
}

template <int N, class T> DEVICE void store(T* target, Pack<N, T> values) {
    *(Pack<N, T>*)target = values;
}

// The gradient through ReLU and dropout together: y is positive where both let it pass.
template <int N> DEVICE Pack<N> gated(Pack<N> g, Pack<N> y, float scale) {
    UNROLL for (int v = 0; v < N; v++) g.at[v] = y.at[v] > 0 ? g.at[v] * scale : 0;
    return g;
}

DEVICE unsigned random_bits(unsigned key, unsigned index);  // launch.py writes it from seeds.py

DEVICE float dropped(float x, unsigned key, unsigned index, unsigned drop_below, float scale) {
    return random_bits(key, index) >= drop_below ? x * scale : 0;
}

DEVICE float relu(float x) { return x < 0 ? 0 : x; }  // keeps a NaN, which fmaxf would not

DEVICE float negative_infinity() { return __int_as_float(0xff800000); }

#if __CUDA_ARCH__ < 600  // the gradient of an index needs it, and it came with Pascal
DEVICE void atomicAdd(double* total, double x) {
    unsigned long long *bits = (unsigned long long*)total, seen = *bits, expected;
    do {
        expected = seen;
        seen = atomicCAS(bits, expected, __double_as_longlong(__longlong_as_double(expected) + x));
    } while (seen != expected);
}
#endif

DEVICE unsigned thread_number() { return blockIdx.x * 256 + threadIdx.x; }

template <class T> DEVICE T warp_sum(T x) {
    UNROLL for (int step = 16; step; step /= 2) x += __shfl_xor_sync(~0u, x, step);
    return x;
}

// The last lane gets the lanes' values, combined.
template <class T, class F> DEVICE T over_warp(T x, F combine) {
    UNROLL for (int step = 16; step; step /= 2) x = combine(x, (T)__shfl_xor_sync(~0u, +x, step));
    return x;
}

DEVICE float warp_max(float x) {
    UNROLL for (int step = 16; step; step /= 2) x = fmaxf(x, __shfl_xor_sync(~0u, x, step));
    return x;
}
