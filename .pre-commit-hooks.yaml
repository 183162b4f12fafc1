- id: quantize
  name: quantize
  description: Shrinks PNG, GIF and WebP images in place by reducing their colors.
  entry: quantize --in-place
  args: [--web]
  language: python
  language_version: python3.15
  files: (?i)\.(a?png|gif|webp)$
  require_serial: true # it uses every core itself
