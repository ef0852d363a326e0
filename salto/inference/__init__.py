"""Forward maps, and the search, sampling and placement that are written once against them."""
