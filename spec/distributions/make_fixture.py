"""Writes fixture.lua: what PyTorch's distributions give for the cases below. Run it in the repository's root."""
import re

import torch
import torch.distributions as D

# Expressions that Lua can read too. Each is made twice, from two sets of inputs, for kl_divergence.
CASES = """
Normal(real, positive)
Normal(0.5, positive)
LogNormal(real, unit * 0.5)
Laplace(real, positive)
Gumbel(real, positive)
Cauchy(real, positive)
Uniform(real, real + positive)
Uniform(-positive, positive)
Exponential(positive)
Gamma(positive, unit)
Chi2(positive * 3)
Beta(positive, unit * 4)
Dirichlet(positive)
StudentT(positive + 8, real, unit)
Bernoulli(unit)
Bernoulli(None, real)
Geometric(unit)
Binomial(7, unit)
Binomial(1000, None, real)
Poisson(positive * 10)
Categorical(positive)
Categorical(None, real)
OneHotCategorical(None, real)
MultivariateNormal(real, covariance)
MultivariateNormal(real, None, covariance)
MultivariateNormal(real, None, None, factors)
Independent(Normal(real, positive), 1)
MixtureSameFamily(Categorical(None, real), Normal(real, positive))
MixtureSameFamily(Categorical(unit), Independent(Laplace(factors, 1), 1))
TransformedDistribution(Normal(real, unit), TanhTransform(1))
TransformedDistribution(Normal(real, unit), SigmoidTransform())
TransformedDistribution(Independent(Normal(real, unit), 1), [ExpTransform(), AffineTransform(unit, -2)])
""".strip().split("\n")


def inputs():
    def uniform(low, high, *shape):
        return (torch.rand(*shape) * (high - low) + low).round(decimals=2)

    square = uniform(-1, 1, 3, 3)
    return {
        "real": uniform(-1, 1, 2, 3),
        "positive": uniform(0.4, 3, 2, 3),
        "unit": uniform(0.2, 0.8, 2, 3),
        "covariance": square @ square.T + torch.eye(3),
        "factors": uniform(-0.5, 0.5, 2, 3, 3).tril() + torch.eye(3),
    }


def lua(value):
    if isinstance(value, dict):
        return "{ " + " ".join(f"{key} = {lua(item)}," for key, item in value.items()) + " }"
    if isinstance(value, (list, torch.Size)):
        return "{" + ", ".join(map(lua, value)) + "}"
    if isinstance(value, torch.Tensor):
        return lua(value.tolist())
    if isinstance(value, str):
        return f'"{value}"'
    return {"inf": "1/0", "nan": "0/0"}.get(str(value), f"{value:.12g}")


def results(source, first, second):
    p, q = (eval(source, dict(vars(D)), given) for given in (first, second))
    value = p.sample() if "Dirichlet" in source else p.sample().double().round(decimals=3)
    is_class = source.startswith("Categorical")
    found = {"source": source.replace("None", "nil").replace("[", "{").replace("]", "}"), "value": value + is_class}
    found.update(batch_shape=p.batch_shape, event_shape=p.event_shape, log_prob=p.log_prob(value))
    optional = {"mode": lambda: p.mode + is_class, "entropy": p.entropy, "kl": lambda: D.kl_divergence(p, q)}
    if not is_class:
        optional.update(mean=lambda: p.mean, variance=lambda: p.variance)
    # We lack these.
    if not re.match("Gamma|Chi2|Transformed|Mixture.*Laplace", source):
        optional.update(cdf=lambda: p.cdf(value), icdf=lambda: p.icdf(first["unit"]))
    if re.match("Binomial|Transformed", source):
        del optional["entropy"], optional["kl"]
    for name, compute in optional.items():
        try:
            found[name] = compute()
        except NotImplementedError:
            pass
    return found


def gamma_rates():
    """Rows of a shape, a draw, and the draw's derivative at its quantile. PyTorch's own has only four digits."""
    import mpmath

    mpmath.mp.dps = 40
    for shape in (0.01, 0.7, 1, 3, 40, 5000, 20000):
        for x in (shape * 0.97, shape + 1.001, shape + 1 + 3 * shape**0.5):
            rate = mpmath.diff(lambda a: mpmath.gammainc(a, x, mpmath.inf, regularized=True), shape)
            yield [shape, x, float(rate * mpmath.gamma(shape) * mpmath.exp(x) * mpmath.mpf(x) ** (1 - shape))]


torch.manual_seed(1)
torch.set_default_dtype(torch.float64)
sets = [inputs(), inputs()]
with open("spec/distributions/fixture.lua", "w") as file:
    print(f"-- Made by make_fixture.py with PyTorch {torch.__version__}.\n-- stylua: ignore\nreturn {{", file=file)
    print(f"inputs = {lua(sets)},\ngamma_rates = {lua(list(gamma_rates()))},\ncases = {{", file=file)
    for case in CASES:
        print(lua(results(case, *sets)) + ",", file=file)
    print("}}", file=file)
