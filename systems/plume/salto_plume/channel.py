"""Transport by the potential flow through a channel, on finite volumes."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor

from salto import Grid


class ChannelTransport:
    """The advection-diffusion operator of a channel with a uniform inflow `speed` at its left end.

    The potential flow passes the grid's obstacles and leaves at the right end. Calling the operator returns the time
    derivative of concentrations that are zero in the inflow. Fluxes are central and conservative. No flux crosses a
    wall, and the diffusive flux through both ends is zero.
    """

    def __init__(self, grid: Grid, speed: float, diffusivity: float) -> None:
        inside = grid.inside.double()
        dx, dy = (axis.length / len(axis) for axis in grid.axes)
        # The conductance of a face between two cells is the inverse square of the spacing, or zero at a wall.
        x_conductance = inside[1:] * inside[:-1] / dx**2
        y_conductance = inside[:, 1:] * inside[:, :-1] / dy**2
        inflow, outlet = speed / dx * inside[0], 2 / dx**2 * inside[-1]
        potential = _solve_potential(x_conductance, y_conductance, inflow, outlet)
        flows = -x_conductance * potential.diff(dim=0) / 2, -y_conductance * potential.diff(dim=1) / 2
        faces = zip(flows, (x_conductance, y_conductance), strict=True)
        self.cell_peclet = max(float((flow / conductance).nan_to_num().abs().max()) for flow, conductance in faces)
        self.cell_peclet *= 2 / diffusivity
        west, south = diffusivity * x_conductance + flows[0], diffusivity * y_conductance + flows[1]
        east, north = diffusivity * x_conductance - flows[0], diffusivity * y_conductance - flows[1]
        diagonal = torch.zeros_like(inside)
        diagonal[:-1] -= west
        diagonal[1:] -= east
        diagonal[:, :-1] -= south
        diagonal[:, 1:] -= north
        diagonal[-1] -= outlet * potential[-1]
        self.max_rate = float(-diagonal.min())
        self._weights = (diagonal, west, east, south, north)

    def __call__(self, values: Tensor) -> Tensor:
        diagonal, west, east, south, north = (weights.to(values) for weights in self._weights)
        rates = diagonal * values
        rates[..., 1:, :].addcmul_(west, values[..., :-1, :])
        rates[..., :-1, :].addcmul_(east, values[..., 1:, :])
        rates[..., 1:].addcmul_(south, values[..., :-1])
        rates[..., :-1].addcmul_(north, values[..., 1:])
        return rates


def _solve_potential(x_conductance: Tensor, y_conductance: Tensor, inflow: Tensor, outlet: Tensor) -> Tensor:
    """Solve for the potential, zero at the outlet, whose negative gradient is a divergence-free velocity."""
    nx, ny = len(y_conductance), x_conductance.shape[1]
    dx = sparse.kron(np.diff(np.eye(nx), axis=0), sparse.eye(ny))
    dy = sparse.kron(sparse.eye(nx), np.diff(np.eye(ny), axis=0))
    laplacian = dx.T @ sparse.diags(x_conductance.numpy().ravel()) @ dx
    laplacian = laplacian + dy.T @ sparse.diags(y_conductance.numpy().ravel()) @ dy
    outlet_conductance, inflow_rate = np.zeros((2, nx, ny))
    outlet_conductance[-1], inflow_rate[0] = outlet.numpy(), inflow.numpy()
    is_solid = laplacian.diagonal() == 0
    solution = spsolve((laplacian + sparse.diags(outlet_conductance.ravel() + is_solid)).tocsc(), inflow_rate.ravel())
    return torch.as_tensor(solution).reshape(nx, ny)
