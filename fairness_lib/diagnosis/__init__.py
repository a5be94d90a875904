"""Where a disparity comes from: proxies, the sources of bias, and the mitigation that they suggest."""
