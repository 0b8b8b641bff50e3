"""The options that say what to fit: the arguments of `lc.cluster`."""

from longclust.cli.options import (
    ByVariableOption,
    Flag,
    MultiOption,
    NamesOption,
    Option,
    create_help_section,
    parse_cluster_or_group_counts,
    parse_lists_by_variable,
    parse_number_list,
    parse_number_or_list,
    parse_number_or_text,
)

_cluster_options = create_help_section(
    "Clusters",
    Option(
        "-k --k K",
        "Clusters: a number, as 3, or a range, as 2-6. Default: 1-6. For a dual model, "
        "each variable's groups, as anti=3,read=2.",
        parse_cluster_or_group_counts,
    ),
    Option("--method NAME", "auto (default), kmeans, mixture, fuzzy or kernel_fuzzy."),
    Option("--profile NAME", "Cluster shapes: centered, relative, change or standardized."),
    Option(
        "--criterion NAME", "What chooses k: auto (default), or such as bic or calinski_harabasz."
    ),
    NamesOption("--criteria NAME", "Further criteria, such as silhouette, or the test lmr."),
    Option("--min-visits N", "Leave subjects seen less often unassigned.", int),
    Option("--init RULE", "How starts are drawn. Default: k-means++."),
    Option("--starts --n-init N", "Starts for each k.", int, name="n_init"),
    Option("--seed --random-state N", "The seed.", int, name="random_state"),
)

_model_options = create_help_section(
    "The model",
    ByVariableOption(
        "--family [NAME=]FAMILY",
        "auto (default), normal, binary, ordinal, censored, poisson, negative_binomial, zip, beta.",
    ),
    Option("--link NAME", "For binary and ordinal: logit (default) or probit."),
    Option("--exposure COLUMN", "A count's time at risk."),
    ByVariableOption(
        "--zero-degree [NAME=]N",
        "The degree in time of zip's zero inflation. Default: by the data.",
    ),
    Option(
        "--means KIND",
        "auto (default), free, smooth, smooth_by_cluster, spline, polynomial or piecewise.",
    ),
    Option("--df N[,N]", "The terms of spline or smooth means.", parse_number_or_list),
    MultiOption(
        "--degree [NAME=]N[,N]",
        "The degree of polynomial means, or one for each cluster, as 1,2,2.",
        parse_lists_by_variable,
    ),
    Option("--knots T[,T]", "The inner knots of piecewise or spline means.", parse_number_list),
    Option(
        "--time-origin T", "The time about which coefficients are reported.", parse_number_or_text
    ),
    Option("--time-transform NAME", "Model time as its sqrt or log1p."),
    ByVariableOption(
        "--transform [NAME=]KIND", "Estimate a transformation of the outcome: beta or spline."
    ),
    MultiOption(
        "--transform-nodes [NAME=]N[,N]",
        "The spline transformation's number of nodes (default 5), or the nodes.",
        parse_lists_by_variable,
    ),
    Flag("--latent-process", "The variables measure one process."),
    Option(
        "--random-covariance KIND",
        "Of the random effects: shared (default), diagonal or by_cluster.",
    ),
    ByVariableOption(
        "--correlation [NAME=]STRUCTURE",
        "auto (default); none, for plain K-means; or a structure, such as independence, "
        "exchangeable, growth or ar1.",
    ),
    ByVariableOption("--variance [NAME=]KIND", "constant, trend or by_time. Default: by the data."),
    ByVariableOption(
        "--errors [NAME=]KIND", "A mixture's errors: auto (default), normal, t or t_noise."
    ),
    Option(
        "--scales KIND",
        "By cluster: auto (default), equal, free, random_effects, dispersion or separate.",
    ),
    NamesOption("--adjust COLUMN", "A covariate of the trajectory. drug:time is an interaction."),
    NamesOption("--adjust-by-cluster COLUMN", "The same, with an effect in each cluster."),
    NamesOption("--predictor --predictors COLUMN", "A covariate of membership.", name="predictors"),
    Option(
        "--missing-covariates RULE",
        "For subjects who lack a covariate: error (default), or drop, to leave them unassigned.",
    ),
    Option("--weights COLUMN", "Sampling weights."),
    Option("--sampling-unit COLUMN", "Families or sites, for standard errors."),
    Option("--standard-errors KIND", "model (default) or robust."),
)

_detail_options = create_help_section(
    "Details of the model, chosen from the data by default",
    ByVariableOption(
        "--residual-variance [NAME=]KIND",
        "The noise's variance over time: constant, trend or by_time.",
    ),
    Option(
        "--between-variables KIND",
        "separable, independent, spherical, components or random_effects.",
    ),
    Option(
        "--factors N,TERMS",
        "For the factor structure: its factors and polynomial terms.",
        parse_number_or_list,
    ),
    ByVariableOption(
        "--log-shift [NAME=]X", "A shifted logarithm for skew: a number, 0 for none, or estimate."
    ),
    Option(
        "--continuum N[,N]",
        "The degree of each cluster's curved continuum; 0 for none.",
        parse_number_or_list,
    ),
    Flag("--noise-floor/--no-noise-floor", "Add a little noise, as very smooth series need."),
    ByVariableOption("--rounding [NAME=]STEP", "The step to which censored values are rounded."),
    Flag("--screen/--no-screen", "Take wild values as gaps, and list them."),
)

_distance_options = create_help_section(
    "K-means and fuzzy methods",
    Option(
        "--residuals ABOUT", "Fit the correlation about cluster means (default), or once: overall."
    ),
    Option(
        "--fuzzifier M",
        "For the fuzzy methods: auto (default), or a number above 1.",
        parse_number_or_text,
        name="m",
    ),
    Option("--distance NAME", "For plain K-means: euclidean (default), manhattan or minkowski."),
    Option("--power P", "The power of the Minkowski distance.", float),
    Option("--centers KIND", "For plain K-means: mean (default) or median."),
    Flag(
        "--standardize/--no-standardize",
        "For plain K-means: scale the variables. Default: if there are several.",
    ),
)

FITTING_OPTIONS = _cluster_options + _model_options + _detail_options + _distance_options

JOINT_MODEL_OPTIONS = create_help_section(
    "A joint model",
    Flag("--joint", "Fit --event together with the trajectories."),
    Option("--hazard KIND", "weibull (default) or piecewise."),
    Option(
        "--pieces N|T1,T2",
        "A piecewise hazard's number of pieces, or the times between them.",
        parse_number_or_list,
    ),
    Flag("--proportional", "One shape of hazard for all clusters."),
)
