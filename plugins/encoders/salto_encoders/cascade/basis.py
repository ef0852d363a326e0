"""The interface of the cascade encoder's reduced bases."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor, nn

from salto import Domain

type LinearMap = Callable[[Tensor], Tensor]


class ReducedBasis(nn.Module, ABC):
    """Coordinates (batch, ...) for perturbations, in which the solver's tangent is a small matrix.

    The pointwise term is fitted on `grid`. After `precompute_operators`, it is evaluated only at the points that
    this method selects.
    """

    grid: Domain

    @abstractmethod
    def fit(self, snapshots: Tensor, step_count: int) -> None:
        """Choose a basis that spans `snapshots` (count, fields, *shape), and project the tangent onto it.

        The tangent of the last of `step_count` steps serves for all later ones.
        """

    @abstractmethod
    def resample(self, fields: Tensor) -> Tensor:
        """Interpolate `fields` from the system's grid to `grid`."""

    @abstractmethod
    def project(self, fields: Tensor) -> Tensor:
        """Return the coordinates of `fields` given on `grid`."""

    @abstractmethod
    def reconstruct(self, coordinates: Tensor) -> Tensor:
        """Return the fields on the system's grid that `coordinates` represent."""

    @abstractmethod
    def apply_tangent(self, coordinates: Tensor, step: int) -> Tensor:
        """Apply the reduced tangent from time step `step` to `step + 1`."""

    @abstractmethod
    def precompute_operators(self, apply_filters: LinearMap, sample_term: Callable[[], Tensor]) -> Tensor:
        """Precompute the maps of `compute_factors` and `project_term`, and return the evaluation points' indices.

        Args:
            apply_filters: The linear map from fields on `grid` to the term's factors.
            sample_term: Returns snapshots (count, fields, points) of the term on `grid`.
        """

    @abstractmethod
    def compute_factors(self, coordinates: Tensor) -> Tensor:
        """Return the term's linear factors (batch, factors, points) at the evaluation points."""

    @abstractmethod
    def project_term(self, values: Tensor) -> Tensor:
        """Return the coordinates of the term from its `values` (batch, fields, points) at the evaluation points."""

    @abstractmethod
    def encode_term(self, values: Tensor, coordinates: Tensor) -> Tensor:
        """Return real observables (batch, channels, ...) for one evaluation, from its `values` or `coordinates`."""

    @abstractmethod
    def encode_coordinates(self, coordinates: Tensor) -> Tensor:
        """Return the real observables from which `decode_term` recovers `coordinates`."""

    def truncate(self, fields: Tensor) -> Tensor:
        """Project `fields` from the system's grid onto the basis, and return the result on `grid`."""
        return self.resample(self.reconstruct(self.project(self.resample(fields))))

    @abstractmethod
    def decode_term(self, observables: Tensor) -> Tensor:
        """Return the coordinates of one evaluation of the term from the output of `encode_term`."""
