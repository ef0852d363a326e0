"""The conformance checks of `salto check`, which are the same for shipped and third-party components."""
