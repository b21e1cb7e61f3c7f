// Softmax, its cross-entropy and accuracy. A warp takes a row, and its lanes the classes.

#define TAKE_A_ROW                                                 \
    int row = thread_number() / 32, at = row * classes;            \
    if (row >= rows) return
#define EACH_CLASS(j) for (int j = threadIdx.x % 32; j < classes; j += 32)

struct Softmax {
    float top, total;  // the row's maximum, and the sum of exp(row - maximum)

    __device__ Softmax(const float* scores, int classes) : top(negative_infinity()), total(0) {
        EACH_CLASS(j) top = fmaxf(top, scores[j]);
        top = warp_max(top);
        EACH_CLASS(j) total += expf(scores[j] - top);
        total = warp_sum(total);
    }
    __device__ float of(float score) const { return expf(score - top) / total; }
};

// An element of a row's one-hot target; NaN for a label that is no class.
DEVICE float target_at(const float* targets, bool are_labels, int row, int j, int classes) {
    if (!are_labels) return targets[row * classes + j];
    float label = targets[row];
    bool is_class = label >= 0 && label < classes && label == floorf(label);
    return is_class ? label == j : __int_as_float(0x7fc00000);
}

// As in NumPy, the first NaN counts as the largest.
DEVICE int first_largest(const float* scores, int classes) {
    float top = negative_infinity(), best = -classes;  // negated, so that a maximum finds the first
    EACH_CLASS(j) top = fmaxf(top, scores[j]);
    top = warp_max(top);
    EACH_CLASS(j) {
        if (scores[j] == top) best = fmaxf(best, -j);
        if (scores[j] != scores[j]) best = fmaxf(best, classes - j);
    }
    best = warp_max(best);
    return best > 0 ? classes - best : -best;
}

KERNEL void softmax(float* y, const float* x, int rows, int classes) {
    TAKE_A_ROW;
    Softmax probability(x + at, classes);
    EACH_CLASS(j) y[at + j] = probability.of(x[at + j]);
}

KERNEL void softmax_backward(float* dx, const float* g, const float* y, int rows, int classes) {
    TAKE_A_ROW;
    float mean = 0;
    EACH_CLASS(j) mean += g[at + j] * y[at + j];
    mean = warp_sum(mean);
    EACH_CLASS(j) dx[at + j] = y[at + j] * (g[at + j] - mean);
}

// Each row's loss, and its gradient: softmax * sum(target) - target.
KERNEL void crossentropy(
    float* losses, float* slopes, const float* targets, int are_labels, const float* x, int rows,
    int classes
) {
    TAKE_A_ROW;
    Softmax probability(x + at, classes);
    float loss = 0, weight = 0, log_total = logf(probability.total);
    EACH_CLASS(j) {
        float target = target_at(targets, are_labels, row, j, classes);
        bool is_masked = target == 0 && x[at + j] == negative_infinity();
        if (!is_masked) loss += target * (log_total - (x[at + j] - probability.top));
        weight += target;
    }
    loss = warp_sum(loss), weight = warp_sum(weight);
    if (threadIdx.x % 32 == 0) losses[row] = loss;
    EACH_CLASS(j) {
        float target = target_at(targets, are_labels, row, j, classes);
        slopes[at + j] = probability.of(x[at + j]) * weight - target;
    }
}

KERNEL void scale_rows(
    float* y, const float* x, const float* factors, int step, int rows, int classes
) {
    TAKE_A_ROW;
    EACH_CLASS(j) y[at + j] = x[at + j] * factors[row * step];
}

KERNEL void hits(
    float* y, const float* targets, int are_labels, const float* x, int rows, int classes
) {
    TAKE_A_ROW;
    float label = are_labels ? targets[row] : first_largest(targets + at, classes);
    bool is_hit = first_largest(x + at, classes) == label;
    if (threadIdx.x % 32 == 0) y[row] = is_hit;
}
