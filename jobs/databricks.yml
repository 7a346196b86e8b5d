# A Databricks bundle of the jobs. From this folder:
#   databricks bundle deploy --var cluster_id=... --var config=/Volumes/.../millpond.toml --var out=/Volumes/...
bundle:
  name: millpond

sync:
  paths: [..]

variables:
  cluster_id:
    description: A cluster with Spark 4 and the libraries of the `analytics` extra
  config:
    description: The path of millpond.toml, whose [lake] names a catalog
  out:
    description: A folder for reports and forecast files

artifacts:
  millpond:
    type: whl
    path: ..
    build: python -m pip wheel --no-deps --wheel-dir dist .

resources:
  jobs:
    refresh:
      name: Millpond refresh
      schedule: {quartz_cron_expression: "0 0/5 * * * ?", timezone_id: UTC}
      tasks:
        - &task
          task_key: ingest
          existing_cluster_id: ${var.cluster_id}
          max_retries: 2
          libraries: [{whl: ../dist/*.whl}]
          spark_python_task: {python_file: ingest.py, parameters: [--config, "${var.config}"]}
        - <<: *task
          task_key: refine
          depends_on: [{task_key: ingest}]
          spark_python_task: {python_file: refine.py, parameters: [--config, "${var.config}"]}

    root_causes:
      name: Millpond root causes
      schedule: {quartz_cron_expression: "0 0 2 * * ?", timezone_id: UTC}
      tasks:
        - <<: *task
          task_key: rca
          spark_python_task:
            python_file: rca.py
            parameters: [--config, "${var.config}", --all-tests, --out, "${var.out}/root-causes"]

    forecast:
      name: Millpond forecast
      schedule: {quartz_cron_expression: "0 0 5 3 * ?", timezone_id: UTC}
      tasks:
        - <<: *task
          task_key: forecast
          spark_python_task:
            python_file: forecast.py
            parameters: [
              gold.station_counts, --time, day, --value, good, --keys, station, --horizon, "30",
              --config, "${var.config}", --out, "${var.out}/forecast",
            ]

    upkeep:
      name: Millpond upkeep
      schedule: {quartz_cron_expression: "0 0 4 ? * SUN", timezone_id: UTC}
      tasks:
        - <<: *task
          task_key: maintain
          spark_python_task: {python_file: maintain.py, parameters: [--config, "${var.config}"]}
