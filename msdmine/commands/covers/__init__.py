"""Cover search and harmonic patterns."""
