"""The works that the methods paragraph cites, by their in-text citation."""

REFERENCES = {
    "Anderson et al. 1983": "Anderson JR, Cain KC, Gelber RD (1983). Analysis of survival by tumor "
    "response. Journal of Clinical Oncology 1(11), 710-719.",
    "Bakk and Kuha 2018": "Bakk Z, Kuha J (2018). Two-step estimation of models between latent "
    "classes and external variables. Psychometrika 83(4), 871-892.",
    "Bezdek 1981": "Bezdek JC (1981). Pattern Recognition with Fuzzy Objective Function "
    "Algorithms. New York: Plenum Press.",
    "Bolck et al. 2004": "Bolck A, Croon M, Hagenaars J (2004). Estimating latent structure models "
    "with categorical variables: one-step versus three-step estimators. Political Analysis 12(1), "
    "3-27.",
    "Félix 2018": "Félix EM (2018). Agrupamento fuzzy no espaço de características baseado no "
    "kernel de Mahalanobis com distâncias quadráticas adaptativas. Master's dissertation, "
    "Universidade Federal da Paraíba, João Pessoa.",
    "Ferreira 2017": "Ferreira FJN (2017). Novos desenvolvimentos em análise de dados. Master's "
    "dissertation, Faculdade de Ciências da Universidade do Porto.",
    "Genolini and Falissard 2010": "Genolini C, Falissard B (2010). KmL: k-means for longitudinal "
    "data. Computational Statistics 25(2), 317-328.",
    "Hennig 2007": "Hennig C (2007). Cluster-wise assessment of cluster stability. Computational "
    "Statistics & Data Analysis 52(1), 258-271.",
    "Lo et al. 2001": "Lo Y, Mendell NR, Rubin DB (2001). Testing the number of components in a "
    "normal mixture. Biometrika 88(3), 767-778.",
    "McLachlan 1987": "McLachlan GJ (1987). On bootstrapping the likelihood ratio test statistic "
    "for the number of components in a normal mixture. Applied Statistics 36(3), 318-324.",
    "Muthén and Shedden 1999": "Muthén B, Shedden K (1999). Finite mixture modeling with mixture "
    "outcomes using the EM algorithm. Biometrics 55(2), 463-469.",
    "Nagin 1999": "Nagin DS (1999). Analyzing developmental trajectories: a semiparametric, "
    "group-based approach. Psychological Methods 4(2), 139-157.",
    "Nagin and Tremblay 2001": "Nagin DS, Tremblay RE (2001). Analyzing developmental trajectories "
    "of distinct but related behaviors: a group-based method. Psychological Methods 6(1), 18-34.",
    "Nagin et al. 2018": "Nagin DS, Jones BL, Passos VL, Tremblay RE (2018). Group-based "
    "multi-trajectory modeling. Statistical Methods in Medical Research 27(7), 2015-2023.",
    "Peel and McLachlan 2000": "Peel D, McLachlan GJ (2000). Robust mixture modelling using the t "
    "distribution. Statistics and Computing 10(4), 339-348.",
    "Proust et al. 2006": "Proust C, Jacqmin-Gadda H, Taylor JMG, Ganiayre J, Commenges D (2006). "
    "A nonlinear model with latent process for cognitive evolution using multivariate "
    "longitudinal data. Biometrics 62(4), 1014-1024.",
    "Proust-Lima et al. 2017": "Proust-Lima C, Philipps V, Liquet B (2017). Estimation of extended "
    "mixed models using latent classes and latent processes: the R package lcmm. Journal of "
    "Statistical Software 78(2), 1-56.",
    "Ramsay 1988": "Ramsay JO (1988). Monotone regression splines in action. Statistical Science "
    "3(4), 425-441.",
    "Rubin 1987": "Rubin DB (1987). Multiple Imputation for Nonresponse in Surveys. New York: "
    "Wiley.",
    "Schwarz 1978": "Schwarz G (1978). Estimating the dimension of a model. Annals of Statistics "
    "6(2), 461-464.",
    "van de Schoot et al. 2017": "van de Schoot R, Sijbrandij M, Winter SD, Depaoli S, Vermunt JK "
    "(2017). The GRoLTS-checklist: guidelines for reporting on latent trajectory studies. "
    "Structural Equation Modeling 24(3), 451-467.",
    "Vermunt 2010": "Vermunt JK (2010). Latent class modeling with covariates: two improved "
    "three-step approaches. Political Analysis 18(4), 450-469.",
}
