"""The corruption benchmark of Hendrycks and Dietterich (2019)."""
