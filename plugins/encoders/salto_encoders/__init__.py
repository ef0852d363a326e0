"""The encoders that ship with SALTO."""

from salto import Component, hookimpl


@hookimpl
def salto_encoders() -> list[Component]:
    return [
        Component("cascade", "salto_encoders.cascade.encoder:Cascade", "A learned term in a reduced-order model"),
        Component("cnn", "salto_encoders.cnn:CNN", "A CNN equivariant to the declared shifts and reflections"),
        Component("kernel", "salto_encoders.kernel:Kernel", "Kernel regression on the initial field, for any solver"),
        Component("mlp", "salto_encoders.mlp:MLP", "A fully connected network"),
    ]
