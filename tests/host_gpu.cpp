// Runs one launch of a kernel on the host: PROGRAM NAME BLOCKS SHARED_BYTES. `host_gpu.py` puts the
// kernels in, writes the arguments to stdin, and reads the arrays that are not const from stdout.
//
// Each array and each block's shared memory is an allocation of its exact size, for the sanitizers.
// A block's threads are coroutines. Each runs alone as far as the next barrier, first to last or
// last to first, so that a missing barrier changes the result every time.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __shared__ static
#define expf __builtin_expf
#define logf __builtin_logf
#define floorf __builtin_floorf
#define fmaxf __builtin_fmaxf
#define isfinite __builtin_isfinite
int min(int a, int b) { return a < b ? a : b; }
float sqrt(float x) { return __builtin_sqrtf(x); }
double sqrt(double x) { return __builtin_sqrt(x); }
float* shared;

namespace host {
enum State { NEW, AT_BARRIER, IN_SHUFFLE, DONE } states[256];
void *scheduler[5], *threads[256][5];
char stacks[256][1 << 16];
void (*body)();

void require(bool is_true, const char* fault) {
    if (!is_true) fputs(fault, stderr), exit(1);
}

__attribute__((noinline, no_sanitize_address)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noinline, no_sanitize_address)) void transfer(void** from, void** to) {
    if (!__builtin_setjmp(from)) jump(to);
}

void pause(State state) { states[threadIdx.x] = state, transfer(threads[threadIdx.x], scheduler); }

void thread_main() {
    for (pause(NEW);; pause(DONE)) body();
}

void start_thread() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x], 0, sizeof(stacks[0])};
    makecontext(&context, thread_main, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void run_block() {
    for (State& state : states) state = NEW;
    for (int done = 0, waiting = 0; done < 256; waiting = 0) {
        for (int n = 0; n < 256; n++) {
            threadIdx.x = blockIdx.x % 2 ? 255 - n : n;
            if (states[threadIdx.x] == DONE) continue;
            transfer(scheduler, threads[threadIdx.x]);
            done += states[threadIdx.x] == DONE, waiting += states[threadIdx.x] == AT_BARRIER;
        }
        require(waiting % 256 == 0, "only some threads reached a barrier");
    }
}

long blocks, shared_bytes, outputs;
struct { char* data; long size; } written[256];

// An argument comes as its size, its address modulo 16 if it is an array, and its bytes.
char* next_argument(long& size) {
    long offset;
    fread(&size, 8, 1, stdin), fread(&offset, 8, 1, stdin);
    char* data = size ? (char*)malloc(offset + size) + offset : nullptr;
    if (size) fread(data, 1, size, stdin);
    return data;
}

template <class T> T argument(T) {
    long size;
    T* number = (T*)next_argument(size);
    require(size == sizeof(T), "a number does not fit its parameter");
    return *number;
}

template <class T> const T* argument(const T*) {
    long size;
    return (T*)next_argument(size);
}

template <class T> T* argument(T*) {
    auto& output = written[outputs++];
    return (T*)(output.data = next_argument(output.size));
}

struct Launch {
    template <class... T> Launch(void (*kernel)(T...), T... args) {
        static auto call = [&] { kernel(args...); };
        body = [] { call(); };
        for (threadIdx.x = 0; threadIdx.x < 256; threadIdx.x++) start_thread();
        shared = (float*)malloc(shared_bytes);
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
            memset(shared, 0xff, shared_bytes), run_block();  // NaNs
        for (int n = 0; n < outputs; n++) fwrite(written[n].data, 1, written[n].size, stdout);
    }
};

// Braces read the arguments in order.
template <class... T> bool launch(void (*kernel)(T...)) {
    return Launch{kernel, argument(T())...}, true;
}
}  // namespace host

void __syncthreads() { host::pause(host::AT_BARRIER); }

template <class T> T __shfl_xor_sync(unsigned, T x, int step) {
    static T values[256];
    values[threadIdx.x] = x, host::pause(host::IN_SHUFFLE);
    host::require(host::states[threadIdx.x ^ step] == host::IN_SHUFFLE, "a lane missed a shuffle");
    return x = values[threadIdx.x ^ step], host::pause(host::IN_SHUFFLE), x;
}

THE_KERNELS

#define KERNEL_NAMED(name) (!strcmp(words[1], #name) && host::launch(name))

int main(int, char** words) {
    host::blocks = atol(words[2]), host::shared_bytes = atol(words[3]);
    THE_NAMES;
}
