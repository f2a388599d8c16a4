# Times glmnet on every fold's lasso path. Arguments: a file of doubles, rewritten with the
# seconds and the coefficients; the convergence threshold.
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
input <- file(arguments[1], "rb")
size <- readBin(input, "double", 3)
X <- matrix(readBin(input, "double", size[1] * size[2]), size[1])
y <- readBin(input, "double", size[1])
ids <- readBin(input, "double", size[1])
grid <- readBin(input, "double", size[3])
close(input)

fit_folds <- function() lapply(0:max(ids), function(fold) {
  fit <- glmnet(X[ids != fold, ], y[ids != fold], "binomial", lambda = grid,
                control = list(thresh = as.numeric(arguments[2]), maxit = 1e7))
  predict(fit, X[ids == fold, ])
  fit
})
times <- c()
while (length(times) < 9 && sum(times) < 2) {
  start <- Sys.time()
  fits <- fit_folds()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
writeBin(c(median(times), unlist(lapply(fits, function(fit) as.matrix(coef(fit))))), arguments[1])
