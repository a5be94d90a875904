# Deployments for a work pool, where workers take the runs in place of `fairgate serve`.
# Copy this file to your project, set the variables below, and run `prefect deploy --all`.
#
#   FAIRGATE_MODEL   the name in the policy
#   FAIRGATE_POLICY  the policy's absolute path, as the workers see it
#   FAIRGATE_STORE   the store: an absolute path or a URL
#   FAIRGATE_POOL    the work pool
#
# Workers need fairgate installed, and any secret (FAIRGATE_LEDGER, the webhook) in their own environment.
# Prefect reads schedules from this file, not from the policy.

name: fairgate

# The flows come from the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  pool: &pool
    name: "{{ $FAIRGATE_POOL }}"
    job_variables:
      env:
        DO_NOT_TRACK: "true"

deployments:
  - name: "{{ $FAIRGATE_MODEL }}"
    entrypoint: fairgate.flows.retraining.retrain
    work_pool: *pool
    tags: [fairgate]
    concurrency_limit: 1
    parameters:
      policy: "{{ $FAIRGATE_POLICY }}"
      store: "{{ $FAIRGATE_STORE }}"
    schedules:
      - cron: "0 2 * * 1"
        timezone: UTC
    triggers:
      - type: event
        expect: [fairgate.data.arrived]
        match:
          prefect.resource.id: "fairgate.model.{{ $FAIRGATE_MODEL }}"
        parameters:
          arrived:
            __prefect_kind: jinja
            template: "{{ event.payload.path or '' }}"

  # Make this schedule active once the policy has [monitor] with a source.
  - name: "{{ $FAIRGATE_MODEL }}"
    entrypoint: fairgate.flows.monitoring.monitor_model
    work_pool: *pool
    tags: [fairgate]
    concurrency_limit: 1
    parameters:
      policy: "{{ $FAIRGATE_POLICY }}"
      store: "{{ $FAIRGATE_STORE }}"
    schedules:
      - cron: "0 6 * * *"
        timezone: UTC
        active: false
