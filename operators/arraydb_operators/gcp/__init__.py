"""Generalised CP (Hong, Kolda and Duersch, 2020): CP under the Poisson, Bernoulli, gamma and Huber losses."""
