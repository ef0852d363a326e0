"""A real UM-Bridge server on loopback, for logistic growth on a moving ring. It prints its port.

It exits after the number of runs with a strong source that its argument gives.
"""

import os
import socket
import sys
import time

import numpy as np
import umbridge
from aiohttp import web

POINT_COUNT = 24


def advect(values, distance):
    return np.fft.irfft(
        np.fft.rfft(values) * np.exp(-2j * np.pi * np.arange(POINT_COUNT // 2 + 1) * distance), POINT_COUNT
    )


class Ring(umbridge.Model):
    """Its name lists the derivatives that it offers. `config` can make it hang or raise."""

    run_count = 0

    def get_input_sizes(self, config):
        return [POINT_COUNT]

    get_output_sizes = get_input_sizes

    def supports_evaluate(self):
        return True

    def supports_apply_jacobian(self):
        return "jacobian" in self.name

    def supports_gradient(self):
        return "gradient" in self.name

    def __call__(self, parameters, config):
        self.run_count += config["start"] == 0 and max(parameters[0]) > 0.11
        if self.run_count > float(sys.argv[1]):
            os._exit(1)
        time.sleep(config.get("hang", 0))
        if config.get("raise"):
            raise ValueError("no convergence")
        u, duration = np.array(parameters[0]), config["stop"] - config["start"]
        return [advect(u / (u + (1 - u) * np.exp(-duration)), 0.2 * duration).tolist()]

    def apply_jacobian(self, out_wrt, in_wrt, parameters, vec, config):
        derivative, distance = self._linearize(parameters, config)
        return advect(derivative * vec, distance).tolist()

    def gradient(self, out_wrt, in_wrt, parameters, sens, config):
        derivative, distance = self._linearize(parameters, config)
        return (derivative * advect(sens, -distance)).tolist()

    def _linearize(self, parameters, config):
        u, duration = np.array(parameters[0]), config["stop"] - config["start"]
        return np.exp(-duration) / (u + (1 - u) * np.exp(-duration)) ** 2, 0.2 * duration


if __name__ == "__main__":
    # `serve_models` would listen on every interface, so it is given a socket that is already bound.
    listener, run_app = socket.create_server(("127.0.0.1", 0)), web.run_app
    web.run_app = lambda app, port: run_app(app, sock=listener, print=None)
    print(listener.getsockname()[1], flush=True)
    umbridge.serve_models([Ring(name) for name in ("plain", "jacobian", "gradient", "jacobian and gradient")])
