"""What each step costs a GPU, as far as counting on a simulated one can tell."""

from tests.support import counting

from .tables import number, table


def run(verdicts):
    with counting.counter() as count:
        counts = {name: count(case) for name, case in counting.CASES.items()}
    rows = [[name, number(each.instructions), max(each.accesses.values())] for name, each in counts.items()]
    table("The GPU profile under Oclgrind", ["", "instructions a voxel", "most accesses by one work-item"], rows)
    for target in counting.targets(counts):
        verdicts.at_most(*target)
    return {name: each._asdict() for name, each in counts.items()}
