global:
  scrape_interval: 15s

scrape_configs:
  # Each replica by its own address. Through nginx, every scrape could reach a different one.
  - job_name: opserve
    dns_sd_configs:
      - {names: [opserve], type: A, port: 8000, refresh_interval: 10s}
    authorization:
      credentials_file: api-key
