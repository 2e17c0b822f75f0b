"""Filling gaps and finding outliers.

`imputer` is GaussianImputer, and `repair` runs it on a plant export, whose gaps `schedule` finds.

    fitting, mixture, conditional, augmentation    each recipe's stages, EM, conditional means, and the paper's MCMC
    windows, variogram, smoother, spikes, series   what is added for rows in time order

`denoiser` is Denoiser.

    trimming, rare_regimes   the centres of the normal rows, and further ones among the flagged rows
    mahalanobis, regimes     the scores and their limits
"""
