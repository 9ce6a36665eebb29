"""The inputs of a program beyond the ordinary ones: stress inputs and other dynamic sizes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from mmacheck.reference.interpreter.errors import InterpreterError
from mmacheck.reference.interpreter.sizes import ShapeInference, infer_shapes, is_size_scalar
from mmacheck.reference.interpreter.values import IntervalTensor
from mmacheck.test_vectors.dataflow import list_constants, trace_dataflow
from mmacheck.test_vectors.program_plan import InputPlan
from mmacheck.test_vectors.program_search import InputCandidate, InputSearch
from mmacheck.test_vectors.sizes import (
    MAX_LARGE_BATCH_COST,
    OUTER_TILE,
    TileSizes,
    describe_shapes,
    list_large_batch_variants,
    list_size_variants,
)
from mmacheck.test_vectors.stress import StressArgument, StressPlanner, can_stress

# The maximum number of stress inputs, by the largest `ShapeInference.cost` that it applies to.
_MAX_STRESS_INPUTS = {1 << 23: 14, 1 << 26: 6, 1 << 30: 3}
# Another size may cost this multiple of the program's own, or `_NEGLIGIBLE_COST`.
_MAX_COST_RATIO = 10
_NEGLIGIBLE_COST = 1 << 24


class VariantOptions(NamedTuple):
    tiles: TileSizes = TileSizes()
    can_resize: bool = True
    is_thorough: bool = True
    """False for generated cases, which are many and similar, so each gets fewer stress inputs."""


class Variant(NamedTuple):
    description: str
    candidate: InputCandidate


class _Unknown(NamedTuple):
    """A dynamic size, or with an `axis` of None an integer scalar."""

    argument: int
    axis: int | None
    value: int


class VariantGenerator:
    """Derives variants from `plan`, the random input that `search` found."""

    def __init__(self, search: InputSearch, plan: InputPlan, options: VariantOptions) -> None:
        self.search, self.plan, self._options = search, plan, options
        entry, arguments = search.program.entry, search.inference.arguments
        self._dataflow = trace_dataflow(search.module, entry, arguments)
        self._types = search.module.get_function(entry).body.types
        self.constants = list_constants(search.module)
        self._distinct_arguments = self._infer_distinct_arguments()
        self.unknowns: list[_Unknown] = []
        pairs = zip(self._types, self._distinct_arguments, strict=False)
        for index, (declared, argument) in enumerate(pairs):
            if is_size_scalar(declared):
                self.unknowns.append(_Unknown(index, None, int(argument.value.item())))
            dynamic = (axis for axis, size in enumerate(declared.shape or ()) if size is None)
            self.unknowns += (_Unknown(index, axis, argument.shape[axis]) for axis in dynamic)
        self.stress_arguments = {
            index: StressArgument(
                each.element, each.shape, spec, self._dataflow.reduced_axes[index]
            )
            for index, each in search.sampled.items()
            if each.value.size and can_stress(each.element, spec := plan.specs[index])
        }

    def _infer_distinct_arguments(self) -> list[IntervalTensor]:
        """Return the arguments at sizes that are equal only where the program ties them.

        The sizes in a generated case's id may be equal by chance, as M and N of a square are.
        """
        search = self.search
        is_dynamic = any(None in (each.shape or ()) for each in self._types)
        if is_dynamic and self._options.can_resize and not search.user_inputs:
            entry = search.program.entry
            inference = infer_shapes(search.module, entry, self._types, {}, search.target)
            if not inference.error:
                return inference.arguments
        return search.inference.arguments

    def generate_stress_variants(self) -> Iterator[Variant]:
        search, cost = self.search, self.search.inference.cost
        planner = StressPlanner(
            self.stress_arguments, self._dataflow, self.constants, search.target
        )
        count = next((n for limit, n in _MAX_STRESS_INPUTS.items() if cost <= limit), 1)
        for number, stress in enumerate(planner.plan_inputs(self._options.is_thorough)[:count]):
            label = f"stress {number}"
            arrays = dict(enumerate(search.sample_arguments(self.plan.specs, label)))
            stress.build(arrays, search.create_generator(label))
            with suppress(InterpreterError):  # The program is undefined on these values.
                candidate = search.evaluate_arguments(self.plan, label, [*arrays.values()])
                yield Variant(stress.description, candidate)

    def generate_size_variants(self) -> Iterator[Variant]:
        tiles: dict[int, int] = {}
        for argument, axis, value in self.unknowns:
            if axis is not None:
                tiles[value] = max(tiles.get(value, 0), self._get_tile(argument, axis))
        seen = {tuple(each.shape for each in self.search.inference.arguments)}
        batches = filter(None, map(self.infer_sizes, list_large_batch_variants(tiles)))
        for inference in (
            *filter(None, map(self.infer_sizes, list_size_variants(tiles))),
            *(each for each in batches if each.cost <= MAX_LARGE_BATCH_COST),
        ):
            shapes = tuple(each.shape for each in inference.arguments)
            if shapes not in seen and (variant := self.evaluate_sizes(inference)):
                yield variant
            seen.add(shapes)

    def _get_tile(self, argument: int, axis: int) -> int:
        reduced = self._dataflow.first_reduced_axes.get(argument, frozenset())
        if axis in reduced:
            return self._options.tiles.reduction
        shape = self._distinct_arguments[argument].shape
        inner = [size for each, size in enumerate(shape) if each > axis and each not in reduced]
        # An elementwise operand has two tiled axes, and a reduced one has one besides K.
        is_outer = sum(size > 1 for size in inner) > (0 if reduced else 1)
        return OUTER_TILE if is_outer else self._options.tiles.parallel

    def infer_sizes(self, replacements: Mapping[int, int]) -> ShapeInference | None:
        """Return valid sizes near the current ones with `replacements` applied, if affordable."""
        search = self.search
        if not self._options.can_resize or search.user_inputs:
            return None
        values = [replacements.get(each.value, each.value) for each in self.unknowns]
        entry, target = search.program.entry, search.target
        inference = infer_shapes(search.module, entry, self._types, {}, target, values)
        tensors = [*inference.arguments, *(inference.results or ())]
        is_affordable = inference.cost <= max(
            _MAX_COST_RATIO * search.inference.cost, _NEGLIGIBLE_COST
        )
        is_valid = not inference.error and all(each.value.size for each in tensors if each)
        return inference if is_valid and is_affordable else None

    def evaluate_sizes(self, inference: ShapeInference) -> Variant | None:
        """Return an exact input at the sizes of `inference`, or a random one if that is tighter."""
        search, candidates = self.search.resize(inference, self.plan), []
        for is_exact in (True, False):
            with suppress(InterpreterError):
                candidates.append(search.find_valid_candidate(is_exact, 0, "resized"))
                if not (candidates[-1].is_loose or candidates[-1].is_degenerate):
                    break
        if not candidates:
            return None
        best = min(candidates, key=lambda each: (each.is_degenerate, each.loose_fraction))
        return Variant(describe_shapes(each.shape for each in best.arguments), best)
