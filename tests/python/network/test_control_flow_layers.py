import numpy as np
import pytest
from network_harness import assert_close, f32, i32, randn, run

import camshaft as trt


def apply(net, name, a, b):
    return net.add_elementwise(a, b, trt.ElementWiseOperation[name]).get_output(0)


def counted_loop(net, count):
    loop = net.add_loop()
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    return loop


def accumulate(net, loop, initial, term):
    """The running total before the term is added, and after."""
    total = loop.add_recurrence(initial)
    total.set_input(1, apply(net, "SUM", total.get_output(0), term))
    return total.get_output(0), total.get_input(1)


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("reverse", [False, True])
def test_counted_loop(net, count, reverse):
    x, start = randn(2, 5), randn(2)
    loop = counted_loop(net, net.input(i32(count)))
    column = loop.add_iterator(net.input(x), 1, reverse).get_output(0)
    before, after = accumulate(net, loop, net.input(start), column)
    outputs = [loop.add_loop_output(after if kind else before, kind, 1) for kind in trt.LoopOutput]
    for output in outputs[1:]:
        output.set_input(1, net.constant(i32(4)))
    assert (column.shape, outputs[1].get_output(0).shape, outputs[0].loop) == ((2,), (2, 4), loop)

    totals = start[:, None] + x[:, :count][:, :: -1 if reverse else 1].cumsum(1)
    last, forwards, backwards = net.run(*outputs)
    assert_close(last, start + x[:, :count].sum(1))
    assert_close(forwards, np.pad(totals, [(0, 0), (0, 4 - count)]))
    assert_close(backwards, np.pad(totals[:, ::-1], [(0, 0), (0, 4 - count)]))


@pytest.mark.parametrize(("start", "count", "want"), [(1, None, 16), (12, None, 12), (1, 2, 4), (1, 9, 16)])
def test_while_is_tested_before_each_iteration(net, start, count, want):
    loop = net.add_loop() if count is None else counted_loop(net, net.constant(i32(count)))
    value = loop.add_recurrence(net.input(i32(start)))
    value.set_input(1, apply(net, "PROD", value.get_output(0), net.constant(i32(2))))
    loop.add_trip_limit(apply(net, "LESS", value.get_output(0), net.constant(i32(10))), trt.TripLimit.WHILE)
    assert net.run(loop.add_loop_output(value.get_output(0), trt.LoopOutput.LAST_VALUE)) == want


def test_nested_loops_with_a_conditional(net):
    x, zero = randn(3, 4), net.constant(f32(0))
    rows, cells = counted_loop(net, net.constant(i32(3))), counted_loop(net, net.constant(i32(4)))
    cell = cells.add_iterator(rows.add_iterator(net.input(x)).get_output(0)).get_output(0)
    branch = net.add_if_conditional()
    branch.set_condition(apply(net, "LESS", cell, zero))
    inside = branch.add_input(cell).get_output(0)
    term = branch.add_output(apply(net, "PROD", inside, inside), inside).get_output(0)
    row_total = cells.add_loop_output(accumulate(net, cells, zero, term)[0], trt.LoopOutput.LAST_VALUE)
    total = accumulate(net, rows, zero, row_total.get_output(0))[0]
    assert_close(net.run(rows.add_loop_output(total, trt.LoopOutput.LAST_VALUE)), np.where(x < 0, x * x, x).sum())


def test_only_the_chosen_branch_runs(net):
    x = randn(2)
    branch = net.add_if_conditional()
    branch.set_condition(net.input(np.array(False), name="cuts"))
    inside = branch.add_input(net.input(x, [0], name="x")).get_output(0)
    output = branch.add_output(net.add_slice(inside, [0], [3], [1]).get_output(0), apply(net, "SUM", inside, inside))
    context = net.engine(output).create_execution_context()
    assert_close(run(context, net.feeds)[0], 2 * x)
    assert_close(run(context, {"cuts": np.array(True), "x": randn(5)})[0], randn(5)[:3])


def test_a_constant_condition_lets_ranks_differ(net):
    branch = net.add_if_conditional()
    branch.set_condition(net.constant(np.array(False)))
    assert_close(net.run(branch.add_output(net.input(randn(2)), net.input(randn(2, 3)))), randn(2, 3))


def test_faults_in_a_loop_are_named(net):
    loop = net.add_loop()
    loop.name = "scan"
    state = loop.add_recurrence(net.input(randn(2)))
    with pytest.raises(trt.Error, match="inside 'scan'"):
        net.mark_output(state.get_output(0))
    net.mark(loop.add_loop_output(state.get_output(0), trt.LoopOutput.LAST_VALUE))
    with pytest.raises(trt.Error, match="'scan'.*no trip limit"):
        net.plan()
    loop.add_trip_limit(net.constant(i32(2)), trt.TripLimit.COUNT)
    with pytest.raises(trt.Error, match=f"input 1 of layer '{state.name}'"):
        net.plan()
    state.set_input(1, net.input(randn(3)))
    with pytest.raises(trt.Error, match="next value.*expected 2, got 3"):
        net.plan()


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_assertion(net, dynamic):
    x = net.input(randn(3), dynamic, name="x")
    net.add_assertion(apply(net, "EQUAL", net.add_shape(x).get_output(0), net.constant(np.array([2]))), "wants a pair")
    net.mark(net.add_identity(x))
    if dynamic:
        assert_close(run(net.engine().create_execution_context(), {"x": randn(2)})[0], randn(2))
    with pytest.raises(trt.Error, match="wants a pair"):
        net.run() if dynamic else net.plan()
