# Values for the prometheus-adapter Helm chart. The scrape must give the series a `namespace` label.
rules:
  external:
    - seriesQuery: tokenweir_demand_replicas{namespace!=""}
      resources:
        overrides:
          namespace: { resource: namespace }
      metricsQuery: avg by (model) (<<.Series>>{<<.LabelMatchers>>})
