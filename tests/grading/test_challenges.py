"""What the lab of challenges tells a learner to try."""

from stampede import check, course
from stampede.course.notebook import code_cells
from stampede.solutions import answer_cells


def test_the_counter_that_sets_its_ttl_once_lets_too_many_in():
    cells = code_cells(course.source() / "labs" / "14-challenges.ipynb")
    (task,) = [cell.source for cell in cells if cell.defines("Counted")]
    names = {"__name__": "__main__"}
    exec("\n".join(answer_cells("renewed-lease")[0]), names)
    for source, plainly in ((task, False), (task.replace('expire("busy", 3)', 'expire("busy", 3, nx=True)'), True)):
        exec(source, names)
        (verdict,) = check("shared-limit", names["Counted"], only="at-most").verdicts
        assert verdict.status == "failed"
        assert [fault.label for fault in verdict.scenario.faults] == ([] if plainly else ["Redis flushed"])
