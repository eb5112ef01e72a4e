// Shares a launch among threads, and says which instruction set the processor has.

typedef unsigned int u32;
typedef unsigned long long u64;

const char augd_digest[] = DIGEST;

// See KERNEL in prelude.h.
typedef void Kernel(void *exchange, void *arena, u64 scratch_start, u64 table_start, u32 directory, u64 first_unit,
                    u32 record, u32 units);

// These two mirror the structures in threads.py.
typedef struct { int busy, most; Kernel **kernels; } Cores;
typedef struct {
    Kernel *kernel;  // or none, if each work-item is a whole job
    void *exchange, *arena;
    u64 scratch_start, table_start;
    u64 directory, first_unit, units, records;
    u64 chunk, taken, done;  // in work-items, counted through all the records
    u64 threads;             // that have taken any
} Launch;

// These two are written by lowering/launches.py. A job's calls run from its start to the next job's.
typedef struct { u32 record, kernel, units; } Call;
typedef struct { u32 scratch_bytes, starts[]; } Jobs;

#define ADD(counter, amount) __atomic_add_fetch(&(counter), amount, __ATOMIC_ACQ_REL)

static void run_items(const Launch *launch, u64 first, u64 stop) {
    while (first < stop) {
        u32 record = first / launch->units, unit = first % launch->units, units = launch->units - unit;
        if (units > stop - first) units = stop - first;
        launch->kernel(launch->exchange, launch->arena, launch->scratch_start, launch->table_start, launch->directory,
                       launch->first_unit + unit, record, units);
        first += units;
    }
}

// Each thread has one stretch of scratch for all its jobs, which so stays in its cache.
static void run_jobs(const Launch *launch, Kernel **kernels, u64 thread, u64 first, u64 stop) {
    const char *table = (const char *)launch->arena + launch->table_start;
    const Jobs *jobs = (const Jobs *)(table + launch->directory);
    u64 scratch_start = launch->scratch_start + thread * jobs->scratch_bytes;
    for (u32 at = jobs->starts[launch->first_unit + first]; at < jobs->starts[launch->first_unit + stop]; at += sizeof(Call)) {
        const Call *call = (const Call *)(table + at);
        kernels[call->kernel](launch->exchange, launch->arena, scratch_start, launch->table_start, at, 0, 0, call->units);
    }
}

// Gives up this thread's core if more are at work than there are cores.
static int steps_aside(Cores *cores) {
    int busy = __atomic_load_n(&cores->busy, __ATOMIC_RELAXED);
    return busy > cores->most &&
           __atomic_compare_exchange_n(&cores->busy, &busy, busy - 1, 0, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
}

// Runs chunks until none is left. Returns whether this thread finished the last.
int augd_run(Launch *launch, Cores *cores, int is_helper) {
    u64 total = (u64)launch->units * launch->records;
    u64 thread = 0;  // counted from 1
    int finished = 0;
    ADD(cores->busy, 1);
    for (;;) {
        if (is_helper && steps_aside(cores)) return finished;
        u64 stop = ADD(launch->taken, launch->chunk), first = stop - launch->chunk;
        if (first >= total) break;
        if (stop > total) stop = total;
        if (!thread) thread = ADD(launch->threads, 1);
        if (launch->kernel) run_items(launch, first, stop);
        else run_jobs(launch, cores->kernels, thread - 1, first, stop);
        finished = ADD(launch->done, stop - first) == total;
    }
    ADD(cores->busy, -1);
    return finished;
}

#ifdef __x86_64__

typedef struct { u32 a, b, c, d; } Registers;

static Registers cpuid(u32 leaf) {
    Registers r;
    __asm__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(0));
    return r;
}

static int has_all(u32 features, u32 wanted) { return (features & wanted) == wanted; }

enum {
    V2 = 1 << 0 | 1 << 9 | 1 << 13 | 1 << 19 | 1 << 20 | 1 << 23,  // SSE3, SSSE3, CX16, SSE4.1, SSE4.2, POPCNT
    V3 = 1 << 12 | 1 << 22 | 1 << 27 | 1 << 28 | 1 << 29,          // FMA, MOVBE, OSXSAVE, AVX, F16C
    V3_LEAF_7 = 1 << 3 | 1 << 5 | 1 << 8,                          // BMI1, AVX2, BMI2
    V4_LEAF_7 = 1 << 16 | 1 << 17 | 1 << 28 | 1 << 30 | 1 << 31,   // AVX-512 F, DQ, CD, BW, VL
    // VBMI and VBMI2. Processors without them slow their clocks for AVX-512, and those of the training's threads too.
    VBMI = 1 << 1 | 1 << 6,
    LAHF = 1 << 0, LZCNT = 1 << 5, SAVES_VECTORS = 6, SAVES_AVX_512 = 0xe0,
};

// 0 for any x86-64, and 1 to 3 for x86-64-v2 to x86-64-v4.
int augd_level(void) {
    u32 basic = cpuid(1).c, extended = cpuid(0x80000001).c, saved, unused;
    if (!has_all(basic, V2) || !has_all(extended, LAHF)) return 0;
    if (!has_all(basic, V3) || !has_all(extended, LZCNT) || cpuid(0).a < 7 || !has_all(cpuid(7).b, V3_LEAF_7)) return 1;
    // The system must also keep the wide registers across a switch of threads.
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    if (!has_all(saved, SAVES_VECTORS)) return 1;
    return has_all(saved, SAVES_AVX_512) && has_all(cpuid(7).b, V4_LEAF_7) && has_all(cpuid(7).c, VBMI) ? 3 : 2;
}

#else

int augd_level(void) { return 0; }

#endif
