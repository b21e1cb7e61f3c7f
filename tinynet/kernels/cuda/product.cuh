// c = a @ b on tensor cores, to float32's precision. P, written by product.py, says where the
// elements are and how the work is divided.
//
// A block computes a tile of c. It copies the operands into shared memory a stage at a time, with
// later stages in flight while it multiplies. Its 8 warps are P::DOWN x P::ACROSS x P::SHARERS; the
// sharers take turns at the same part of the tile, 16 steps of the sum each.
//
// The instruction does not care which rows, columns or steps a lane holds so long as the operands
// agree, so they are chosen to be neighbours in memory. With lane = 4 * group + quarter:
//   a: P::ROWS rows of the group, 4 steps of the quarter
//   b: P::COLUMNS columns of the group, 4 steps of the quarter
//   c: the group's rows, and the columns of groups 2 * quarter and 2 * quarter + 1

struct Arguments {
    const float *x, *w, *bias, *g, *y;  // what a layer's products may read
    const unsigned* key;
    unsigned drop_below;
    float scale;
};

__device__ const Pack<4> ONE = {{1, 0, 0, 0}};

// Where a group's line number `i` of N lies in its warp's part: in runs of up to 4.
template <int N> DEVICE int line_of(int group, int i) {
    constexpr int RUN = N < 4 ? N : 4;
    return i / RUN * 8 * RUN + group * RUN + i % RUN;
}

// Starts a copy of V floats, or of zeros, into shared memory.
template <int V> DEVICE void copy_async(float* target, const float* source, bool is_wanted) {
    unsigned address = __cvta_generic_to_shared(target);
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(address), "l"(source), "n"(4 * V), "r"(is_wanted ? 4 * V : 0) : "memory");
}

DEVICE void end_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int N> DEVICE void await_all_groups_but() {
    asm volatile("cp.async.wait_group %0;" :: "n"(N) : "memory");
}

// d (16 x 8) += a (16 x 8) @ b (8 x 8), across a warp.
DEVICE void tensor_step(float (&d)[4], const float (&a)[4], float b0, float b1) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(__float_as_int(a[0])), "r"(__float_as_int(a[1])), "r"(__float_as_int(a[2])),
          "r"(__float_as_int(a[3])), "r"(__float_as_int(b0)), "r"(__float_as_int(b1)));
}

// One stage of an operand in shared memory: LINES x STEPS, of which a lane reads N lines.
template <class Operand, int LINES, int STEPS, int N> struct Stage {
    static constexpr bool ALONG_STEPS = Operand::ALONG_STEPS;
    static constexpr int RUN = N < 4 ? N : 4;
    static constexpr int PLANE = Operand::PLANE, SIZE = PLANE * (1 + Operand::IS_GATED);

    // The gaps put what neighbouring lanes read in different banks.
    DEVICE int at(int line, int step) {
        return ALONG_STEPS ? line * Operand::PITCH + step : step * LINES + step / 4 * 8 + line;
    }

    // Lines and steps past the ends become zero.
    DEVICE void fill(float* stage, Arguments in, int first, int lines, int k, int end) {
        constexpr int V = Operand::PACK, WIDTH = (ALONG_STEPS ? STEPS : LINES) / V;
        UNROLL for (int base = 0; base < LINES * STEPS / V; base += 256) {
            unsigned n = base + threadIdx.x;
            if (base + 256 > LINES * STEPS / V && n >= LINES * STEPS / V) break;
            int i = ALONG_STEPS ? n / WIDTH : n % WIDTH * V;
            int s = ALONG_STEPS ? n % WIDTH * V : n / WIDTH;
            int line = first + i, step = k + s, index = Operand::index(line, step);
            bool is_ones = Operand::is_ones(line), exists = is_ones | Operand::exists(line, step);
            bool is_wanted = (line < lines) & (step < end) & exists;
            const float* source = is_ones ? ONE.at : Operand::array(in) + index;
            copy_async<V>(stage + at(i, s), source, is_wanted);
            if (Operand::IS_GATED) copy_async<V>(stage + PLANE + at(i, s), in.y + index, is_wanted);
        }
    }

    DEVICE void read(float (&values)[N][4], const float* stage, int first, int k, float scale) {
        constexpr int V = ALONG_STEPS ? 4 : RUN;
        int group = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
        const float* own = stage + at(first + line_of<N>(group, 0), k + 4 * quarter);
        UNROLL for (int i = 0; i < N; i += ALONG_STEPS ? 1 : V)
            UNROLL for (int s = 0; s < 4; s += ALONG_STEPS ? V : 1) {
                Pack<V> pack = load<V>(own + at(line_of<N>(0, i), s));
                if (Operand::IS_GATED)
                    pack = gated(pack, load<V>(own + PLANE + at(line_of<N>(0, i), s)), scale);
                UNROLL for (int v = 0; v < V; v++)
                    (ALONG_STEPS ? values[i][s + v] : values[i + v][s]) = pack.at[v];
            }
    }
};

// Tensor cores read only 11 bits of a float, so it goes in as those and a remainder.
DEVICE float remainder_of(float x) { return x - __int_as_float(__float_as_int(x) & 0xffffe000); }

// Three products for each: a's remainder with b, a with b's remainder, and a with b.
template <int R, int C>
DEVICE void accumulate(float (&d)[R / 2][C][4], const float (&a)[R][4], const float (&b)[C][4]) {
    UNROLL for (int s = 0; s < 4; s += 2)
        UNROLL for (int term = 0; term < 3; term++)
            UNROLL for (int i = 0; i < R; i += 2) {
                float left[4] = {a[i][s], a[i + 1][s], a[i][s + 1], a[i + 1][s + 1]};
                if (term == 0) UNROLL for (int v = 0; v < 4; v++) left[v] = remainder_of(left[v]);
                UNROLL for (int j = 0; j < C; j++) {
                    float b0 = b[j][s], b1 = b[j][s + 1];
                    if (term == 1) b0 = remainder_of(b0), b1 = remainder_of(b1);
                    tensor_step(d[i / 2][j], left, b0, b1);
                }
            }
}

template <class P> DEVICE float finish(Arguments in, float value, unsigned key, unsigned index) {
    if (P::IS_RELU) value = relu(value);
    return P::DROPS ? dropped(value, key, index, in.drop_below, in.scale) : value;
}

// With `parts` above 1, that many blocks divide a tile's sum, and each writes a c of its own.
template <class P> DEVICE void product(Arguments in, float* c, int m, int depth, int parts) {
    constexpr int R = P::ROWS, C = P::COLUMNS, HEIGHT = 8 * R * P::DOWN, WIDTH = 8 * C * P::ACROSS;
    constexpr int STEPS = 16 * P::SHARERS * P::TURNS, TILES_ACROSS = (P::N + WIDTH - 1) / WIDTH;
    using A = Stage<typename P::A, HEIGHT, STEPS, R>;
    using B = Stage<typename P::B, WIDTH, STEPS, C>;
    extern __shared__ __align__(16) float shared[];

    int warp = threadIdx.x / 32, lane = threadIdx.x % 32, sharer = warp / (P::DOWN * P::ACROSS);
    int warp_top = warp % P::DOWN * 8 * R, warp_left = warp / P::DOWN % P::ACROSS * 8 * C;
    int part = blockIdx.x % parts, tile = blockIdx.x / parts;
    int top = tile / TILES_ACROSS * HEIGHT, left = tile % TILES_ACROSS * WIDTH;
    int span = ((depth + STEPS - 1) / STEPS + parts - 1) / parts * STEPS;
    int start = part * span, end = min(depth, start + span);

    auto request = [&](int k, int slot) {
        float* stage = shared + slot * (A::SIZE + B::SIZE);
        if (k < end) {
            A::fill(stage, in, top, m, k, end);
            B::fill(stage + A::SIZE, in, left, P::N, k, end);
        }
        end_group_of_copies();
    };
    _Pragma("unroll 1") for (int slot = 0; slot < P::STAGES - 1; slot++)
        request(start + slot * STEPS, slot);

    // At the end each thread finishes V columns of some rows. What that needs is fetched early.
    constexpr int V = P::PACK, PITCH = WIDTH + 4;
    int own_column = threadIdx.x % (WIDTH / V) * V, column = left + own_column;
    Pack<V> bias = load<V>(in.bias + column, P::HAS_BIAS && column < P::N);
    unsigned key = P::DROPS ? *in.key : 0;

    float sums[R / 2][C][4] = {};
    _Pragma("unroll 1") for (int k = start, slot = 0; k < end; k += STEPS) {
        await_all_groups_but<P::STAGES - 2>();
        __syncthreads();
        request(k + (P::STAGES - 1) * STEPS, (slot ? slot : P::STAGES) - 1);
        const float* stage = shared + slot * (A::SIZE + B::SIZE);
        slot = slot + 1 == P::STAGES ? 0 : slot + 1;

        // Tensor cores round towards zero, so long sums are kept outside them.
        float recent[R / 2][C][4] = {};
        UNROLL for (int turn = 0; turn < P::TURNS; turn++) {
            float a[R][4], b[C][4];
            A::read(a, stage, warp_top, 16 * (sharer * P::TURNS + turn), in.scale);
            B::read(b, stage + A::SIZE, warp_left, 16 * (sharer * P::TURNS + turn), in.scale);
            accumulate(recent, a, b);
        }
        UNROLL for (int n = 0; n < R * C * 2; n++) (&sums[0][0][0])[n] += (&recent[0][0][0])[n];
    }

    // Through shared memory again, to add up the sharers and to store whole lines.
    __syncthreads();
    constexpr int RUN = C < 4 ? C : 4;
    UNROLL for (int i = 0; i < R; i++)
        UNROLL for (int j = 0; j < C; j += RUN)
            UNROLL for (int half = 0; half < 2; half++) {
                Pack<RUN> pack;
                UNROLL for (int v = 0; v < RUN; v++)
                    pack.at[v] = sums[i / 2][j + v][i % 2 * 2 + half];
                int row = sharer * HEIGHT + warp_top + line_of<R>(lane / 4, i);
                store(shared + row * PITCH + warp_left + line_of<C>(lane % 4 * 2 + half, j), pack);
            }
    __syncthreads();
    if (column >= P::N) return;
    for (int i = threadIdx.x / (WIDTH / V); i < HEIGHT && top + i < m; i += 256 / (WIDTH / V)) {
        Pack<V> total = {};
        UNROLL for (int s = 0; s < P::SHARERS; s++) {
            Pack<V> pack = load<V>(shared + (s * HEIGHT + i) * PITCH + own_column);
            UNROLL for (int v = 0; v < V; v++) total.at[v] += pack.at[v];
        }
        int index = (top + i) * P::N + column;
        if (parts == 1)
            UNROLL for (int v = 0; v < V; v++)
                total.at[v] = finish<P>(in, total.at[v] + bias.at[v], key, index + v);
        store(c + part * m * P::N + index, total);
    }
}

// Adds the parts of c in a fixed order. Where they are many, 8 threads share an element.
template <class P>
DEVICE void add_parts(Arguments in, float* c, const float* source, int size, int parts, int team) {
    __shared__ float sums[256];
    int width = team > 1 ? 32 : 256, member = team > 1 ? threadIdx.x / 32 : 0;
    int i = blockIdx.x * width + (threadIdx.x & (width - 1));
    float sum = P::HAS_BIAS && member == 0 ? in.bias[i % P::N] : 0;
    unsigned key = P::DROPS ? *in.key : 0;
    for (int first = member; first < parts && i < size; first += 16 * team) {
        float values[16];
        UNROLL for (int n = 0; n < 16; n++)
            values[n] = first + n * team < parts ? source[(first + n * team) * size + i] : 0;
        UNROLL for (int n = 0; n < 16; n++) sum += values[n];
    }
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (member || i >= size) return;
    if (team > 1)
        UNROLL for (int other = 1; other < 8; other++) sum += sums[32 * other + threadIdx.x];
    c[i] = finish<P>(in, sum, key, i);
}
