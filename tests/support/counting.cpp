// An Oclgrind plugin. After each launch it adds a line to the file $COUNTS: the instructions of a mean work-item, times
// the work-items launched, and the most memory accesses that one work-item made.

#include <algorithm>
#include <fstream>

#include <oclgrind/Context.h>
#include <oclgrind/KernelInvocation.h>
#include <oclgrind/Plugin.h>

using namespace oclgrind;

class Counter : public Plugin {
    double instructions;
    std::unordered_map<const WorkItem *, long> accesses;
    long items, most;

public:
    using Plugin::Plugin;
    bool isThreadSafe() const override { return false; }

    void kernelBegin(const KernelInvocation *) override { instructions = items = most = 0; }
    void instructionExecuted(const WorkItem *, const llvm::Instruction *, const TypedValue &) override { instructions++; }
    void memoryLoad(const Memory *, const WorkItem *item, size_t, size_t) override { accesses[item]++; }
    void memoryStore(const Memory *, const WorkItem *item, size_t, size_t, const uint8_t *) override { accesses[item]++; }
    void memoryAtomicLoad(const Memory *, const WorkItem *item, AtomicOp, size_t, size_t) override { accesses[item]++; }

    void workItemComplete(const WorkItem *item) override {
        most = std::max(most, accesses[item]);
        accesses.erase(item);
        items++;
    }

    void kernelEnd(const KernelInvocation *launch) override {
        Size3 size = launch->getGlobalSize();
        std::ofstream(getenv("COUNTS"), std::ios::app) << instructions / items * size.x * size.y << ' ' << most << '\n';
    }
};

static Counter *counter;

extern "C" void initializePlugins(Context *context) { context->registerPlugin(counter = new Counter(context)); }
extern "C" void releasePlugins(Context *context) { context->unregisterPlugin(counter); }
