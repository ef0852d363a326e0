"""One small lift with and without each constraint."""

import torch
from torch import Tensor

from salto.forward.base import ForwardMap
from salto.lift.encoder import Encoder, compute_observables
from salto.lift.fitting import fit_propagator, train_encoder
from salto.lift.selection import choose_components
from salto.reproduction.baselines.network import LEARNING_RATE, FilterBank, GatedProductEncoder
from salto.reproduction.experiment import Experiment
from salto.reproduction.scoring import build_field_map
from salto.runtime.seeding import seed_global_generators
from salto.sources.perturbation import Perturbation

# Whether each is anchored, and whether it is centered.
ABLATIONS = {
    "small lift": (True, True),
    "unconstrained": (False, False),
    "centering only": (False, True),
    "anchoring only": (True, False),
}


class _AblationEncoder(Encoder):
    """The input of the learned blocks of `K`: the observables, and without anchoring the state as well."""

    centered = True  # disables the centering in compute_observables
    spatial = True

    def __init__(self, feature_count: int, state_field_count: int, *, centered: bool) -> None:
        super().__init__()
        self.products = GatedProductEncoder(feature_count)
        self._state_field_count, self._centering = state_field_count, centered

    def forward(self, features: Tensor) -> Tensor:
        observables = compute_observables(self.products, features) if self._centering else self.products(features)
        return torch.cat([features[..., : self._state_field_count].movedim(-1, 1), observables], dim=1)


def train_ablation(experiment: Experiment, name: str) -> ForwardMap:
    """A product of learned matrices `K` is one matrix, so fit a single map to the state at the horizon."""
    anchored, centered = ABLATIONS[name]
    trajectories, context = experiment.trajectories, experiment.context
    filters = FilterBank(context, trajectories)
    targets = (trajectories.residuals if anchored else trajectories.states)[:, -1:]
    with seed_global_generators(experiment.config.seed):
        state_field_count = 0 if anchored else len(context.grid.fields)
        encoder = _AblationEncoder(filters.feature_count, state_field_count, centered=centered).to(experiment.device)
    propagator = choose_components(context, lambda _: encoder, None, {})[1].build(context).to(experiment.device)
    # Half of the trajectories suffice for the few hundred weights of the encoder.
    subset = filters.filter_trajectories(targets, stride=2)
    train_encoder(encoder, propagator, subset, experiment.workload.encoder_iterations, LEARNING_RATE)
    fit_propagator(encoder, propagator, filters.filter_trajectories(targets))
    lifted, scales = experiment.get_lifted_map("standard"), experiment.model.lift.scales
    functionals = lifted.operator.build_weights().flatten(1)

    def predict_anomalies(fields: Tensor) -> Tensor:
        learned = (propagator(encoder(filters(fields / scales))) * scales).flatten(1).double() @ functionals.T
        return learned + lifted.adjoint.apply_linear(Perturbation(fields)) if anchored else learned

    return build_field_map(lifted, predict_anomalies)
