# crd-ref-docs writes docs/api.md with this and page.tpl.
processor:
  ignoreTypes: ["List$"]
  ignoreFields: ["TypeMeta$", "\\.metadata$"]
