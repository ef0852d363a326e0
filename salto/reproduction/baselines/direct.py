"""The linear term plus a direct regression onto one layout's readings."""

from collections.abc import Callable

import torch
from torch import Tensor

from salto.forward.base import ForwardMap
from salto.lift.encoder import compute_observables
from salto.lift.fitting import train_encoder
from salto.lift.propagator import Propagator
from salto.reproduction.baselines.network import LEARNING_RATE, FilterBank, GatedProductEncoder
from salto.reproduction.experiment import Experiment
from salto.reproduction.scoring import build_field_map
from salto.runtime.seeding import seed_global_generators
from salto.sources.perturbation import Perturbation


class RidgeReadout(Propagator):
    """Ridge regression onto readings, with the ridge that has the least leave-one-out error."""

    def fit(self, observables: Tensor, residuals: Tensor) -> None:
        self.weights = observables.flatten(1).double().T @ _invert_gram_matrix(observables, residuals) @ residuals

    def forward(self, observables: Tensor) -> Tensor:
        return observables.flatten(1).double() @ self.weights

    def objective(self, observables: Tensor, residuals: Tensor) -> Callable[[Tensor], Tensor]:
        def compute_loss(current: Tensor) -> Tensor:
            inverse = _invert_gram_matrix(current, residuals)
            return ((inverse @ residuals).norm(dim=1) / inverse.diagonal()).mean()

        return compute_loss


def _invert_gram_matrix(observables: Tensor, targets: Tensor) -> Tensor:
    """The inverse of the Gram matrix plus the best ridge."""
    inputs = observables.flatten(1).double()
    gram = inputs @ inputs.T
    with torch.no_grad():
        eigenvalues, vectors = torch.linalg.eigh(gram)
        ridges = torch.logspace(-11, 1, 25).to(gram) * eigenvalues.mean().clamp(min=1e-200)
        gains = 1 / (eigenvalues.clamp(min=0) + ridges[:, None])
        errors = (vectors @ (gains[..., None] * (vectors.T @ targets))).norm(dim=2) / (gains @ vectors.square().T)
    return torch.linalg.inv(gram + ridges[errors.mean(1).argmin()] * torch.eye(len(gram)).to(gram))


def compute_training_readings(experiment: Experiment, layout: str, history: Tensor) -> Tensor:
    """A layout's readings of `history`: the training trajectories' states or residuals, from step 1."""
    sensors, lift = experiment.build_sensors(layout), experiment.model.lift
    step = round(float(sensors.times[0]) / lift.time_grid.times[1])
    return (history[:, step - 1] * lift.scales).flatten(1).double() @ sensors.build_weights().flatten(1).T


def train_direct_readout(experiment: Experiment, layout: str) -> ForwardMap:
    """Regress on the lifted model's observables."""
    return _fit_readout(experiment, layout, experiment.model.lift.observe)


def train_direct_cnn(experiment: Experiment, layout: str) -> ForwardMap:
    """Regress on a centered encoder that is trained only on this layout's readings."""
    filters, scales = FilterBank(experiment.context, experiment.trajectories), experiment.model.lift.scales
    with seed_global_generators(experiment.config.seed):
        encoder = GatedProductEncoder(filters.feature_count).to(experiment.device)
    readings = compute_training_readings(experiment, layout, experiment.trajectories.residuals)
    training_set = filters.filter_trajectories(readings)
    train_encoder(encoder, RidgeReadout(), training_set, experiment.workload.encoder_iterations, LEARNING_RATE)
    encoder.eval()
    return _fit_readout(experiment, layout, lambda fields: compute_observables(encoder, filters(fields / scales)))


def _fit_readout(experiment: Experiment, layout: str, encode: Callable[[Tensor], Tensor]) -> ForwardMap:
    trajectories, lifted, readout = experiment.trajectories, experiment.get_lifted_map(layout), RidgeReadout()
    inputs = encode(trajectories.states[:, 0] * experiment.model.lift.scales)
    targets = compute_training_readings(experiment, layout, trajectories.residuals)
    readout.fit(trajectories.apply_weights(inputs), trajectories.apply_weights(targets))
    return build_field_map(
        lifted, lambda fields: lifted.adjoint.apply_linear(Perturbation(fields)) + readout(encode(fields))
    )
