// Batch normalization of x (rows, channels). Forward and backward each make two sums for every
// channel, turn them into coefficients, and apply those. Sums are doubles, so that
// mean(x * x) - mean(x) ** 2 loses nothing.

// Forward, where g is null: the sums of x and x * x. Backward: of g and g * x.
KERNEL void sum_parts(
    double* parts, const float* x, const float* g, const float* y, int rows, int channels, int count
) {
    __shared__ double shared[2][256];
    int width = min(channels, 256), height = 256 / width, part = blockIdx.x % count;
    int c = blockIdx.x / count * 256 + threadIdx.x % width, level = threadIdx.x / width;
    double first = 0, second = 0;
    if (c < channels && level < height)
        _Pragma("unroll 8") for (int i = part * height + level; i < rows; i += count * height) {
            int at = i * channels + c;
            float value = x[at], weight = !g ? value : y && !(y[at] > 0) ? 0 : g[at];
            first += weight, second += double(weight) * value;
        }
    shared[0][threadIdx.x] = first, shared[1][threadIdx.x] = second;
    __syncthreads();
    if (level || c >= channels) return;
    for (int other = 1; other < height; other++) {
        first += shared[0][other * width + threadIdx.x];
        second += shared[1][other * width + threadIdx.x];
    }
    parts[2 * c * count + part] = first, parts[(2 * c + 1) * count + part] = second;
}

DEVICE double total_of(const double* parts, int count) {
    double total = 0;
    for (int part = threadIdx.x % 32; part < count; part += 32) total += parts[part];
    return warp_sum(total);
}

// `apply` computes g * p + (x - mean) * q + r, from these rows of `terms`.
enum { MEAN, P, Q, R, VARIANCE };

// A warp for each channel.
KERNEL void forward_terms(
    float* terms, float* moments, const double* parts, const float* gamma, const float* beta,
    float epsilon, int rows, int channels, int count
) {
    int c = thread_number() / 32;
    if (c >= channels) return;
    double mean = total_of(parts + 2 * c * count, count) / rows;
    double variance = total_of(parts + (2 * c + 1) * count, count) / rows - mean * mean;
    if (threadIdx.x % 32) return;
    variance = variance < 0 ? 0 : variance;
    terms[MEAN * channels + c] = mean, terms[VARIANCE * channels + c] = variance;
    terms[Q * channels + c] = (gamma ? gamma[c] : 1) / sqrt(variance + epsilon);
    terms[R * channels + c] = beta ? beta[c] : 0;
    if (moments) moments[c] = mean, moments[channels + c] = variance;
}

KERNEL void backward_terms(
    float* terms, float* d_gamma, float* d_beta, const double* parts, const float* forward,
    float epsilon, int rows, int channels, int count
) {
    int c = thread_number() / 32;
    if (c >= channels) return;
    double mean = forward[MEAN * channels + c], scale = forward[Q * channels + c];
    double variance = double(forward[VARIANCE * channels + c]) + epsilon;
    double sum = total_of(parts + 2 * c * count, count);
    double centred = total_of(parts + (2 * c + 1) * count, count) - mean * sum;
    if (threadIdx.x % 32) return;
    d_beta[c] = sum, d_gamma[c] = centred / sqrt(variance);
    terms[MEAN * channels + c] = mean, terms[P * channels + c] = scale;
    terms[Q * channels + c] = -scale * centred / (variance * rows);
    terms[R * channels + c] = -scale * sum / rows;
}

template <int V> DEVICE void apply(
    float* out, const float* x, const float* g, const float* y, const float* terms, int is_relu,
    int size, int channels
) {
    unsigned i = thread_number() * V, c = i % channels;
    if (i >= size) return;
    Pack<V> value = load<V>(x + i), slope = load<V>(g + i, g), mean = load<V>(terms + c);
    Pack<V> p = load<V>(terms + P * channels + c, g), q = load<V>(terms + Q * channels + c);
    Pack<V> r = load<V>(terms + R * channels + c);
    if (y) slope = gated(slope, load<V>(y + i), 1);
    UNROLL for (int v = 0; v < V; v++) {
        float result = slope.at[v] * p.at[v] + (value.at[v] - mean.at[v]) * q.at[v] + r.at[v];
        value.at[v] = is_relu ? relu(result) : result;
    }
    store(out + i, value);
}

KERNEL void apply_terms(
    float* out, const float* x, const float* g, const float* y, const float* terms, int is_relu,
    int size, int channels
) {
    if (channels % 4) apply<1>(out, x, g, y, terms, is_relu, size, channels);
    else apply<4>(out, x, g, y, terms, is_relu, size, channels);
}

KERNEL void blend(float* mean, float* variance, const float* moments, float share, int channels) {
    int i = thread_number();
    if (i >= 2 * channels || !isfinite(moments[i])) return;
    float& average = i < channels ? mean[i] : variance[i - channels];
    average += share * (moments[i] - average);
}
