"""Every threshold that decides k, the finding, the family or the kind of partition.

Iteration counts and tolerances, which decide only how closely an optimum is approached, are beside
the code that uses them. Differences in BIC are on the deviance scale.
"""

# The finding, k and the kind of partition. docs/choosing-k.md has the rule that uses them.

STRONG_BIC_GAIN = 10.0  # by which groups must beat one population (Kass and Raftery 1995)
POSITIVE_BIC_GAIN = 2.0  # by which more groups must beat fewer
DECISIVE_BIC_GAIN = 100.0  # a larger gain is not measured again in the subsamples
MIN_CLUSTER_SIZE = 3  # subjects; a smaller cluster is not a group
SUBSAMPLE_COUNT = 3
SUBSAMPLE_FRACTION = 0.9  # of the subjects, or of the sampling units
MIN_JACCARD = 0.75  # of every cluster, for a partition to reproduce (Hennig 2007)
DENSITY_BANDWIDTH = 0.45  # of the kernel density between two clusters, in within-cluster SDs
SD_PRIOR_SIZE = 20  # subjects; shrinks a small cluster's SD towards the pooled one
MIN_RELATIVE_COVERAGE = 0.5  # of the median; a subject seen less where they differ is not counted
MIN_VALLEY_Z = 1.28  # standard errors by which the density between clusters must be below a peak
MIN_DISTANCE_WITHOUT_VALLEY = 3.3  # in SDs; clusters this far apart may be too small to show one
MAX_EXCESS_Z = 1.5  # their density in between must then be within this many errors of the expected
MIN_DISCRETE_DISTANCE = 2.5  # in SDs of two normal groups that overlap as much; discrete outcomes
MAX_DESCRIPTIVE_SHARE = 0.9  # of the largest cluster of the descriptive split

# Alternatives to groups that the Gaussian model tries

MAX_TILES = 6  # mixtures of up to this many clusters are joined into curved groups
MAX_CONTINUUM_DEGREE = 4
MIN_SCALE_RATIO_FOR_CONTINUUM = 10.0  # between clusters' variances; curved groups are then tried
MIN_SHARE_FOR_SCALE_RATIO = 0.1  # smaller clusters do not count in that ratio
MAX_DF_FOR_SPREAD_SPLIT = 15  # heavier Student tails may be two groups of unequal variance
MAX_CONSTANT_SHARE_FOR_T = 0.03  # of subjects who never change; Student's likelihood is unbounded
MAX_VARIABLES_FOR_SEPARATE_CORRELATIONS = 6
MIN_SUBJECTS_PER_COMPONENT = 5  # for each variable to have its own correlation
MIN_SUBJECTS_PER_FREE_VISIT = 3  # for an unstructured covariance to be tried
MIN_SUBJECTS_FOR_FACTORS = 20  # with fewer, the factors can span the residuals and leave no noise
MIN_VALUES_FOR_LOG_SHIFT = 12  # distinct; on a coarser scale a logarithm only compresses ties
NOISE_FLOOR = 0.02  # of the SD about the overall mean; applied if most subjects have less noise

# Outlying subjects

ISOLATION_RATIO = 4.0  # distance to the second nearest neighbour, over the usual such distance
USUAL_DISTANCE_QUANTILE = 0.85  # defines that usual distance
MAX_SQUARED_DISTANCE_RATIO = 3.0  # over the farthest fitted subject; beyond it, no part in means

# Family detection

MAX_RATING_LEVELS = 11  # a variable with at most this many values is ordinal
MIN_VALUES_PER_LEVEL = 10  # on average, for that rule to apply
MIN_HEAP_SHARE = 0.04  # of values at an extreme, for it to be a floor or a ceiling
MIN_HEAP_COUNT = 8  # the same, as a count
MIN_HEAP_TO_MODE_RATIO = 0.4  # the same, relative to the most frequent interior value
MAX_SHARE_AT_BOTH_BOUNDS = 0.8  # of subjects; more means that each series was rescaled
MAX_CELLS_FOR_CENSORING = 120  # per subject; longer series keep the normal model despite a heap
MIN_ROUNDING_STEP = 0.01  # in SDs; a finer rounding of censored values is ignored
MAX_MEDIAN_COUNT = 20  # whole numbers with a larger median, and no heap at 0, are continuous
MAX_COUNT_MINIMUM_RATIO = 0.25  # of counts' lowest value to their mean
MIN_COUNT_SKEW_RATIO = 1.5  # (maximum - mean) / (mean - minimum) of counts
MIN_VALUES_FOR_COUNTS = 100
MIN_COUNT_BIC_GAIN = 0.02  # per value, by which a count family must beat the normal one
MIN_RELATIVE_EXPOSURE = 1e-3  # of the median; a count with less time at risk is screened out
MAX_ORDINAL_LEVELS = 100  # of a variable that is named as ordinal
PRECHECK_SAMPLE_SIZE = 500  # subjects on which a family other than the normal is first ruled out
MIN_PRECHECK_HEAP_SHARE = MIN_HEAP_SHARE / 2  # a heap in that sample must exceed this share
MIN_PRECHECK_HEAP_COUNT = 2  # and this count
