"""The usual mistakes in each exercise: a piece of the solution, what replaces it, and the hint."""

WRONG = {
    "fedavg": [
        ("size / sum(sizes)", "1 / len(sizes)", "That is the plain"),
        ("size / sum(sizes)", "size", "The shares must add"),
        ("size / sum(sizes)", "size / len(sizes)", "Divide by the number"),
    ],
    "draw_colours": [
        ("randint(1, colours,", "randint(0, colours,", "Too few conflict"),
        ("(1 - beta)", "beta", "aligned share"),
        ("torch.randperm(len(labels))", "torch.arange(len(labels))", "at random, and not"),
        ("torch.randint(1, colours, (count,))", "1", "any of the nine"),
    ],
    "mixture": [
        ("logits.sigmoid()", "1 - logits.sigmoid()", "M must weigh the"),
        ("logits.sigmoid()", "logits", "M must lie in"),
        ("(1 - m) * x_j", "x_j", "The second image's weight"),
    ],
    "augmenter_loss": [
        (
            "kl(global_model, x_i) + weight * kl(local_model, x_j)",
            "kl(local_model, x_i) + weight * kl(global_model, x_j)",
            "The teachers are swapped",
        ),
        ("log_p, log_q =", "log_q, log_p =", "The KL is reversed"),
        (".sum(dim=1).mean()", ".mean()", "Sum over the classes"),
        (".sum(dim=1).mean()", ".sum()", "Take the mean over"),
        ("kl(local_model, x_j)", "kl(local_model, x_i)", "The local model compares"),
        ("weight * kl", "kl", "The second term lacks"),
    ],
    "draw_weights": [
        ("weights / weights.sum()", "weights", "Those are weights. Make"),
        ("[range(len(labels)), labels]", ".amax(dim=1)", "p is of the"),
        ("(1 - p) ** 4", "p**4", "That favours the easy"),
    ],
    "head_gradient": [
        ("return error", "return -error", "The sign is wrong"),
        (" / len(h)", "", "Take the mean over"),
        ("scores.softmax(dim=1)", "scores", "The formula has probabilities"),
    ],
    "calibrated_loss": [
        ("** -0.25", "** 0.25", "The exponent is negative"),
        ("scores - shift", "scores + shift", "Subtract the shift"),
        ("tau * counts", "counts", "The shift lacks τ"),
    ],
    "gaussians": [
        ("(e.shape[1] - 1)", "e.shape[1]", "Divide by P −"),
        ("F.normalize(e, dim=2)", "e", "Scale each embedding to"),
        ("F.normalize(e, dim=2)", "F.normalize(e)", "F.normalize works along dim=1"),
        (
            "(e - mean[:, None]).square().sum(dim=1) / (e.shape[1] - 1)",
            "e.std(dim=1)",
            "That is the standard",
        ),
    ],
    "centred_cosines": [
        ("means - means.mean(dim=0)", "means", "The means have not"),
        ("mean(dim=0)", "mean(dim=1, keepdim=True)", "Take the mean over"),
        (
            "F.normalize(means - means.mean(dim=0))",
            "means - means.mean(dim=0)",
            "A cosine needs unit",
        ),
    ],
    "head_scores": [
        ("tau**2 / 2", "tau / 2", "The variance term has"),
        ("tau**2 / 2", "tau**2", "The variance term lacks"),
        ("h.square() @", "h @", "hᵀΣh has h twice"),
        ("tau**2 / 2", "0", "The variance term is"),
    ],
    "upper_bound": [
        (" + penalty.mean()", "", "That is cross-entropy alone"),
        (" + penalty.mean()", " - penalty.mean()", "The penalty has the"),
        ("variance[labels]", "variance.sum(dim=0)", "The penalty has only"),
        ("penalty.mean()", "penalty.sum()", "Take the penalty's mean"),
        ("class_scores(h, mean, variance, tau)", "tau * h @ mean.T", "The scores in the"),
    ],
    "simplex": [
        (" - 1 / classes", "", "Those are orthonormal. They"),
        ("F.normalize", "", "Scale the vectors to"),
    ],
    "paired_interval": [
        ("stats.t.ppf(0.975, seeds - 1)", "1.96", "1.96 holds only for"),
        ("0.975", "0.95", "Leave 2.5% on each"),
        ("seeds - 1", "seeds", "There are S −"),
        ("d.std()", "(a.var() + b.var()).sqrt()", "Pair the seeds: use"),
        (" / seeds**0.5", "", "Divide the spread by"),
    ],
    "proximal": [
        ("mu / 2", "mu", "The spring lacks its"),
        ("(w - start[name])", "w", "That is weight decay"),
        ("square().sum()", "square().mean()", "Sum over the weights"),
        ("square().sum()", "norm()", "The distance must be"),
        ("error + ", "", "The cross-entropy is missing"),
        ("named_parameters()", "state_dict().items()", "The spring has no"),
    ],
    "gce": [
        (" / q", "", "Divide by q"),
        ("(1 - p**q)", "(1 - p) ** q", "The power is on"),
        ("[range(len(labels)), labels]", ".amax(dim=1)", "p is of the"),
    ],
    "ideal_modulator": [
        ("return m", "return 1 - m", "M is 1 where"),
        (", : width // 2]", "]", "The whole top half"),
        ("m[:, :, :", "m[:", "Height and width are"),
    ],
    "agreement": [
        ("(x_i - x_j).abs()", "1 + 0 * x_i", "Weigh each pixel by"),
        (".abs()", "", "The weights need the"),
        ("on + 1 - off", "on + off", "Off the tile, it"),
        (
            "(on + 1 - off) / 2",
            "((m * ideal + (1 - m) * (1 - ideal)) * gap).sum() / gap.sum()",
            "Take the two means",
        ),
    ],
    "same_class_share": [
        ("counts.sum(dim=1, keepdim=True)", "counts.sum()", "The shares are within"),
        ("return shares", "return 1 - shares", "That is the chance"),
        ("square().sum(dim=1)", "square().amax(dim=1)", "Any class can give"),
    ],
    "partners": [
        (
            "(differs + torch.rand(len(labels), len(labels))).argmax(dim=1)",
            "torch.arange(len(labels)).roll(1)",
            "own class",
        ),
        ("torch.rand(len(labels), len(labels))", "0.0", "at random"),
        (
            "return (differs + torch.rand(len(labels), len(labels))).argmax(dim=1)",
            "return differs.float().multinomial(1)[:, 0]",
            "batch of one class",
        ),
    ],
    "cramers_v": [
        (".sqrt()", "", "The square root is"),
        ("min(counts.shape)", "max(counts.shape)", "m is the smaller"),
        (
            "counts.sum(dim=1, keepdim=True) * counts.sum(dim=0) / n",
            "counts.mean()",
            "E follows the rows'",
        ),
    ],
    "test_rows": [
        ("torch.isin(patients, chosen)", "torch.rand(len(patients)) < share", "in both"),
        ("return torch.isin", "return ~torch.isin", "True marks"),
        ("torch.randperm(len(everyone))", "torch.arange(len(everyone))", "at random"),
    ],
    "verdict": [
        ("all(low > 0", "any(low > 0", "must be significant"),
        ("all(low > 0", "all(low + high > 0", "positive mean"),
        ("any(high < 0", "any(low + high < 0", "holds zero"),
        ("len(d) >= 3", "len(d) >= 2", "Two seeds"),
    ],
    "seeds_needed": [
        ("stats.t.ppf(0.975, seeds - 1)", "1.96", "The quantile depends on"),
        ("0.975", "0.95", "Leave 2.5% on each"),
        ("math.sqrt(seeds)", "seeds", "The error falls with"),
    ],
}
