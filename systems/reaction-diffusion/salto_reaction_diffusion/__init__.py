"""Reaction-diffusion as a SALTO system."""

from salto import Component, hookimpl


@hookimpl
def salto_systems() -> list[Component]:
    factory = "salto_reaction_diffusion.system:ReactionDiffusion"
    return [Component("reaction-diffusion", factory, "Saturating growth in one to three dimensions")]
