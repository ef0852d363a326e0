"""The experiments of `salto reproduce`, which measure the paper's comparisons."""
