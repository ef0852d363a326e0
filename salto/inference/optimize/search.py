"""The global search for events of one or more sources."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from salto.inference.iteration import Status
from salto.inference.optimize import starts
from salto.inference.optimize.grid_search import GridSearch
from salto.inference.optimize.levenberg_marquardt import Interaction
from salto.inference.optimize.modes import Modes
from salto.inference.optimize.successive_halving import HalvingStage, SuccessiveHalving
from salto.inference.problem import Problem
from salto.parameters.label_switching import compute_distance
from salto.runtime.seeding import create_sobol_engine

type Stages = tuple[HalvingStage, ...]


@dataclass(frozen=True)
class GlobalSearch:
    """Multistart least squares that adds one source at a time.

    Attributes:
        single_stages: The stages for one source.
        plain_stages: Those for several sources, if there is no table of single sources.
        additive_stages: Those for several sources, guided by the sum of their tables.
        surplus_stages: Those for a case that fewer sources already fit.
        matching_stages: Those that find the sources whose response is within `matching_tolerance` of a given one's.
        swap_stages: Those for the events made of such sources, in up to `max_swap_rounds` rounds.
        final_stages: Those for a best mode that has not converged before such a round.
        max_rounds: The most rounds of starts. Each after the first has `restart_factor` times as many.
        max_stalled_rounds: The rounds without improvement after which a case stops; half as many without sigma.
    """

    halving: SuccessiveHalving = field(default_factory=SuccessiveHalving)
    single_stages: Stages = (HalvingStage(10, 3), HalvingStage(6, 40))
    plain_stages: Stages = (HalvingStage(48, 3), HalvingStage(12, 5), HalvingStage(4, 30))
    additive_stages: Stages = (
        HalvingStage(48, 3, Interaction.IGNORED),
        HalvingStage(16, 4, Interaction.SECANT),
        HalvingStage(6, 8, Interaction.SECANT),
        HalvingStage(6, 20, prune_by_misfit=True),
    )
    surplus_stages: Stages = (HalvingStage(10, 2, Interaction.SECANT), HalvingStage(4, 6, Interaction.SECANT))
    matching_stages: Stages = (HalvingStage(8, 3), HalvingStage(4, 12, prune_by_misfit=True))
    matching_tolerance: float = 0.1
    swap_stages: Stages = (HalvingStage(16, 2, Interaction.SECANT), HalvingStage(6, 20, prune_by_misfit=True))
    final_stages: Stages = (HalvingStage(1, 100),)
    max_swap_rounds: int = 3
    max_rounds: int = 5
    restart_factor: int = 2
    max_stalled_rounds: int = 2

    def find_modes(self, problem: Problem, grid_search: GridSearch, seed: int) -> Modes:
        """The modes for the problem's number of sources."""
        points = grid_search.find_sources(problem.observations, self.single_stages[0].start_count)
        modes = self.halving.run_stages(problem.with_count(1), Modes.from_starts(points), self.single_stages)
        for count in range(2, problem.space.source_count + 1):
            search = self if count == problem.space.source_count else replace(self, max_rounds=1)
            modes = search.add_source(problem.with_count(count), grid_search, modes, seed)
        return modes

    def add_source(self, problem: Problem, grid_search: GridSearch, fewer: Modes, seed: int) -> Modes:
        """Start from the modes with one source fewer, and restart until each case fits its noise or stalls."""
        space, stages = problem.space, self.plain_stages if problem.additive_map is None else self.additive_stages
        engine = create_sobol_engine(space.dimension_count, seed)
        random = engine.draw(stages[0].start_count, dtype=torch.float64).to(space.device)
        modes = self._run_first_round(problem, grid_search, fewer, random, stages)
        widened = (replace(stage, start_count=stage.start_count * self.restart_factor) for stage in stages[:2])
        stages = (*widened, *stages[2:])
        max_stalled = torch.where(problem.observations.has_sigma, self.max_stalled_rounds, self.max_stalled_rounds // 2)
        stalled = torch.zeros_like(max_stalled)
        for round_index in range(1, self.max_rounds):
            cases = ((stalled < max_stalled) & ~is_within_noise(problem, modes)).nonzero()[:, 0]
            if not len(cases):
                break
            random = engine.draw(stages[0].start_count, dtype=torch.float64).to(space.device)
            known = modes[cases]
            restarts = self._build_restarts(problem[cases], grid_search, known, random, round_index)
            found = self.halving.run_stages(problem[cases], restarts, stages, known)
            modes = modes.replace_cases(cases, found)
            stalled[cases] = torch.where(found.misfits[:, 0] < 0.9 * known.misfits[:, 0], 0, stalled[cases] + 1)
        return self._add_equivalent_modes(problem, grid_search, modes)

    def add_surplus_source(self, problem: Problem, grid_search: GridSearch, fewer: Modes, seed: int) -> Modes:
        """One short round, for cases that `fewer` already fits."""
        engine = create_sobol_engine(problem.space.dimension_count, seed)
        random = engine.draw(self.surplus_stages[0].start_count, dtype=torch.float64).to(problem.space.device)
        return self._run_first_round(problem, grid_search, fewer, random, self.surplus_stages)

    def add_source_once(self, problem: Problem, grid_search: GridSearch, fewer: Modes, seed: int) -> Modes:
        """One full round, with no search for equivalent modes, for a test that needs only the least misfit."""
        return replace(self, max_rounds=1, max_swap_rounds=0).add_source(problem, grid_search, fewer, seed)

    def _run_first_round(
        self, problem: Problem, grid_search: GridSearch, fewer: Modes, random: Tensor, stages: Stages
    ) -> Modes:
        points = [
            starts.complete_events(problem, grid_search, fewer.points[:, : len(random) // 8], 4),
            starts.split_sources(problem.space, fewer.points[:, 0], random[:8]),
            random.expand(len(problem), -1, -1),
        ]
        return self.halving.run_stages(problem, Modes.from_starts(torch.cat(points, dim=1)[:, : len(random)]), stages)

    def _build_restarts(
        self, problem: Problem, grid_search: GridSearch, known: Modes, random: Tensor, round_index: int
    ) -> Modes:
        """Replace one source of good fits and of random points by grid search, and fill up with random points."""
        space, factor, points = problem.space, self.restart_factor, random.expand(len(problem), -1, -1)
        orders = [(factor * round_index + turn) * 7 % len(space.permutations) for turn in range(factor)]
        parents = [*(known.points[:, :3, space.permutations[order]] for order in orders), points[:, -12 * factor :]]
        partial = starts.remove_first_source(space, torch.cat(parents, dim=1))
        completed = starts.complete_events(problem, grid_search, partial, 2)
        return Modes.from_starts(torch.cat([completed, points], dim=1)[:, : len(random)])

    def _add_equivalent_modes(self, problem: Problem, grid_search: GridSearch, modes: Modes) -> Modes:
        cases = torch.arange(len(problem), device=problem.space.device)
        for _ in range(self.max_swap_rounds):
            subproblem = problem[cases]
            known = self._converge_best_mode(subproblem, modes[cases])
            best, count = known.points[:, 0], self.swap_stages[0].start_count
            variants = starts.find_equivalent_starts(
                subproblem, grid_search, self.halving, best, self.matching_stages, self.matching_tolerance, count
            )
            found = self.halving.run_stages(subproblem, variants, self.swap_stages, known)
            modes = modes.replace_cases(cases, found)
            # A new best mode has equivalents of its own.
            cases = cases[compute_distance(problem.space, found.points[:, 0], best) > self.halving.min_distance]
            if not len(cases):
                break
        return modes

    def _converge_best_mode(self, problem: Problem, modes: Modes) -> Modes:
        """The equivalents of a point that is still descending are not modes, and would fall behind it."""
        if not len(cases := (modes.status[:, 0] == Status.MAX_STEPS).nonzero()[:, 0]):
            return modes
        best = modes[cases].truncate_slots(1)
        return modes.replace_cases(
            cases, self.halving.run_stages(problem[cases], best, self.final_stages, modes[cases])
        )


def is_within_noise(problem: Problem, modes: Modes, margin: float = 1) -> Tensor:
    """Which cases have a best misfit within `margin` standard deviations of the expected chi-square."""
    degrees_of_freedom = problem.count_degrees_of_freedom()
    noise = (degrees_of_freedom + margin * (2 * degrees_of_freedom).sqrt()) * problem.observations.has_sigma
    return modes.misfits[:, 0] <= noise + 0.6 * margin * problem.compute_error_misfits(modes.points[:, :1])[:, 0]
