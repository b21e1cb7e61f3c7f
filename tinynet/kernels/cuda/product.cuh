// c = a @ b. P, written by product.py, says where the elements are and how the work is divided.
// Before this come `operands.cuh`, and `tensor_cores.cuh` or `plain_cores.cuh`.
//
// A block computes a tile of c. It copies the operands into shared memory a stage at a time, with
// later stages in flight while it multiplies. Its 8 warps are P::DOWN x P::ACROSS x P::SHARERS; the
// sharers take turns at the same part of the tile, 16 steps of the sum each.
//
// A warp's part is 8 groups of P::ROWS rows by 8 groups of P::COLUMNS columns. Lane
// 4 * group + quarter sums the group's rows, and the columns of groups 2 * quarter and the next.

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

    A a;
    B b;
    auto request = [&](int k, int slot) {
        float* stage = shared + slot * (A::SIZE + B::SIZE);
        if (k < end) {
            a.fill(stage, in, top, m, k, end);
            b.fill(stage + A::SIZE, in, left, P::N, k, end);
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
        await_copies<P::STAGES>(a, b);
        __syncthreads();
        request(k + (P::STAGES - 1) * STEPS, (slot ? slot : P::STAGES) - 1);
        const float* stage = shared + slot * (A::SIZE + B::SIZE);
        slot = slot + 1 == P::STAGES ? 0 : slot + 1;

        // Long sums are kept apart, for precision: tensor cores even round towards zero.
        float recent[R / 2][C][4] = {};
        UNROLL for (int turn = 0; turn < P::TURNS; turn++) {
            int first = 16 * (sharer * P::TURNS + turn);
            accumulate<A, B, R, C>(recent, stage, warp_top, warp_left, first, in.scale);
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
