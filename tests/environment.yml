# The independent references that tests compare against, and the Python linters.
name: scoria-oracles
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch-cpu=2.14.1
  - cuda-cuobjdump=13.2.51  # lists the kernels' machine code
  - pip
  - pip:
      - transformers==5.17.0
      - tokenizers==0.23.2
      - jinja2==3.1.6
      - mlx[cpu]==0.32.5
      - mlx-lm==0.32.2
      - mlx-vlm==0.8.6
      - openai==3.76.1
      - anthropic==2.25.0
      - openai-codex-cli-bin==0.169.0
      - claude-agent-sdk==0.2.205
      - jsonschema==4.26.0
      - lm-eval[api]==0.4.13
      - accelerate==1.16.0
      - playwright==1.66.1
      - pillow==13.0.0
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - ruff==0.17.8
      - mypy==2.5.0
