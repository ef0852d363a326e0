"""A voxel CNN as a SALTO encoder."""

from salto import Component, hookimpl


@hookimpl
def salto_encoders() -> list[Component]:
    return [Component("voxel", "salto_e3nn.voxel:Voxel", "A rotation-equivariant voxel CNN, on e3nn")]
