"""The values published by Wang and Foster (arXiv 2610.21049), by system, table, model and column."""

SYSTEMS = ("reaction-diffusion", "kolmogorov", "burgers")
BANDS = ("tiny", "faint", "weak", "middle", "top", "beyond")
LAYOUTS = ("standard", "dense", "scattered", "early", "pairs")
# The tiny intensity, then the edges of the other bands. Other systems use the first system's, scaled to their bounds.
BAND_EDGES = {
    "reaction-diffusion": (1e-3, 0.01, 0.1, 0.5, 1, 2, 3),
    "kolmogorov": (1e-3, 0.01, 0.1, 0.5, 1, 4, 6),
    "burgers": (1e-3, 0.01, 0.1, 0.25, 0.5, 1, 1.5),
}
_CELL_SIZE = 0.131  # in two dimensions, where the paper gives lengths
_ERROR_COLUMNS = ("tiny", "weak", "middle", "top", "beyond", "trained")
_PAIR_COLUMNS = tuple(
    f"{kind}: {unit}" for kind in ("separated", "overlapping") for unit in ("cells", "%", "both found, %")
)
_LIFTED_50 = "lifted, 50 trajectories"

type Table = dict[str, dict[str, float]]


def _build_table(columns: tuple[str, ...], rows: dict[str, tuple[float | None, ...]]) -> Table:
    return {
        model: {column: value for column, value in zip(columns, values, strict=False) if value is not None}
        for model, values in rows.items()
    }


def _build_inversion_tables(rows: dict[str, tuple[float, float]]) -> dict[str, Table]:
    return {
        "position": {model: {"trained": round(length / _CELL_SIZE, 2)} for model, (length, _) in rows.items()},
        "intensity": {model: {"trained": error} for model, (_, error) in rows.items()},
    }


# Where the paper has several lifts, `lifted` is its largest, and `small lift` the one beside its ablations.
_REACTION_DIFFUSION: dict[str, Table] = {
    "bands": _build_table(
        _ERROR_COLUMNS,
        {
            "lifted": (0.00083, 0.2, 0.3, 1.5, 4.2),
            _LIFTED_50: (None, 3.9, 8.8, 32, 84),
            "linear": (0.061, 23.3, 59.8, 146.9, 165.2, 76.7),
            "small lift": (0.0084, 1.2, 1.7, 6.0, 13.9, 3.0),
            "unconstrained": (23, 1.3, 1.1, 3.2, 6.9, 1.9),
            "centering only": (2.8, 0.9, 1.3, 4.8, 12.1),
            "anchoring only": (190, 3.4, 4.2, 9.2, 28.8),
            "direct readout": (None, 0.5, 0.7, 2.3, 5.2),
            "direct CNN": (None, 3.4, 3.3, 12, 67),
        },
    ),
    "late": _build_table(BANDS[2:], {"lifted": (0.3, 0.8, 4.7, 13), _LIFTED_50: (6.2, 15, 56, 140)}),
    "gradient": _build_table(
        BANDS[1:],
        {
            "lifted": (0.7, 3.3, 7.5, 21, 73),
            "small lift": (0.7, 3.3, 7.5, 21, 73),
            "unconstrained": (4.9, 2.9, 4.7, 7.8, 24),
            "centering only": (2.9, 3.1, 5.3, 17, 60),
            "anchoring only": (11, 7.0, 12, 23, 114),
            "neural surrogate": (66, 61, 66, 94, 170),
        },
    ),
    **_build_inversion_tables(
        {
            "lifted": (0.113, 8.7),
            "linear": (0.147, 35.9),
            "small lift": (0.145, 12.6),
            "unconstrained": (0.143, 11.3),
            "centering only": (0.155, 15.7),
            "anchoring only": (0.181, 14.3),
        }
    ),
    "channels": _build_table(
        ("tiny", "top", "beyond", "intensity, %"),
        {"1": (0.0093, 11.4, 9.0, 13.7), "2": (0.0084, 6.0, 13.9, 12.6), "4": (0.00083, 1.6, 4.0, 8.7)},
    ),
    "layouts": _build_table(
        LAYOUTS,
        {
            "lifted": (1.5, 1.6, 1.5, 1.4, 0.8),
            "direct readout": (2.3, 2.2, 2.0, 1.5, 1.3),
            "direct CNN": (9.2, 11, None, None, 5.1),
            "parameter MLP": (5.8, 5.5, 5.3, 7.8),
        },
    ),
    "pairs": _build_table(
        _PAIR_COLUMNS,
        {
            "lifted": (round(0.010 / _CELL_SIZE, 2), 1.3, 100, round(0.045 / _CELL_SIZE, 2), 9.4, 80),
            "linear": (round(0.116 / _CELL_SIZE, 2), 42.2, 96.7, round(0.208 / _CELL_SIZE, 2), 49.4, 33.3),
            "solver": (round(0.007 / _CELL_SIZE, 2), 0.7, 100, round(0.024 / _CELL_SIZE, 2), 5.8, 100),
        },
    ),
    "posterior": {"lifted": {"speed-up": 20}},
}
_REACTION_DIFFUSION["position"]["linear"]["top"] = 0.63
_REACTION_DIFFUSION["position"]["quadratic"] = {"top": 0.91}
_REACTION_DIFFUSION["intensity"]["linear"]["top"] = 40.2
_REACTION_DIFFUSION["intensity"] |= {"quadratic": {"top": 37.1}, "solver": {"trained": 10.7}}

_KOLMOGOROV = {
    "bands": _build_table(
        _ERROR_COLUMNS,
        {
            "lifted": (None, 1.2, 1.6, 6.0, 12),
            _LIFTED_50: (None, 2.8, 5.5, 17, 38),
            "linear": (0.023, 4.3, 11.3, 39.6, 65.9, 18.4),
            "small lift": (0.009, 1.6, 3.0, 12.6, 20.7, 5.7),
            "unconstrained": (67, 9.6, 5.6, 14.0, 26.3, 9.7),
            "centering only": (5.8, 4.1, 3.5, 13.5, 22.6),
            "anchoring only": (820, 8.1, 8.3, 21.9, 39.6),
            "direct readout": (None, 1.1, 2.1, 4.6, 10),
            "direct CNN": (None, 2.3, 4.0, 9.1, 14),
        },
    ),
    "late": _build_table(BANDS[2:], {"lifted": (1.4, 2.2, 6.6, 17), _LIFTED_50: (3.1, 6.5, 20, 41)}),
    "gradient": _build_table(
        BANDS[1:],
        {
            "lifted": (0.6, 2.6, 7.9, 17, 35),
            "small lift": (0.6, 2.6, 7.9, 17, 35),
            "unconstrained": (16, 13, 18, 25, 37),
            "centering only": (10, 8.1, 11, 20, 29),
            "anchoring only": (17, 19, 19, 27, 54),
            "neural surrogate": (18, 17, 17, 37, 68),
        },
    ),
    **_build_inversion_tables(
        {
            "linear": (0.204, 8.3),
            "small lift": (0.111, 3.8),
            "unconstrained": (0.114, 4.7),
            "centering only": (0.106, 4.2),
            "anchoring only": (0.133, 5.0),
        }
    ),
    "channels": _build_table(("tiny", "top", "beyond", "intensity, %"), {"2": (0.009, 12.6, 20.7, 3.8)}),
    "layouts": _build_table(
        LAYOUTS,
        {
            "lifted": (6.0, 11, 5.8, 4.4, 5.2),
            "direct readout": (4.6, 9.4, 4.7, 3.1, 4.6),
            "direct CNN": (17, 25, None, None, 8.5),
            "parameter MLP": (4.6, 15, 4.9, 5.0),
        },
    ),
    "pairs": _build_table(
        _PAIR_COLUMNS,
        {
            "lifted": (round(0.168 / _CELL_SIZE, 2), 6.3, 79.2),
            "linear": (round(0.343 / _CELL_SIZE, 2), 30.0, 20.8),
            "solver": (round(0.007 / _CELL_SIZE, 2), 0.4, 100),
        },
    ),
}
_KOLMOGOROV["intensity"]["solver"] = {"trained": 2.7}

_BURGERS = {
    "bands": _build_table(
        ("tiny", "top", "trained"),
        {"lifted": (0.010, 1.8, 0.9), "linear": (0.11, 72.9, 40.7), "quadratic": (None, 96.1)},
    ),
    "fields": _build_table(("0.1", "0.3", "1"), {"lifted": (0.5, 0.5, 1.6), "linear": (10.9, 31.7, 79.4)}),
    "position": _build_table(("top",), {"lifted": (1,), "linear": (6,), "quadratic": (3,), "solver": (1,)}),
    "intensity": _build_table(
        ("top", "trained"), {"lifted": (3.6, 5.8), "linear": (15.2, 20.1), "quadratic": (8.9,), "solver": (3.4, 5.8)}
    ),
    "cost": {"lifted": {"speed-up of the search": round(167 / 9.6, 1)}},
}

PUBLISHED_TABLES: dict[str, dict[str, Table]] = dict(
    zip(SYSTEMS, (_REACTION_DIFFUSION, _KOLMOGOROV, _BURGERS), strict=True)
)
