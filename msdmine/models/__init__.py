"""Gaussian mixtures, k-means, topic models, HMMs and NMF. Arrays in, arrays out."""
