# A genienlp model. The volume's folder is the one that --path named, with database/ and genienlp's
# two tables copied into it.
image: seqserve:cpu
model:
  storageUri: pvc://models/nlu
# --path and --inference_name default to the mounted model and the service's name.
args: [genienlp, kfserver, --num_beams, "1", "3", --num_outputs, "1", "3"]
# These are for a model that was trained with --do_ned.
settings:
  annotator: catalog
  database_dir: /mnt/models/database
  type_mapping: /mnt/models/almond_type_mapping.json
  banned_phrases: /mnt/models/banned_phrases.txt
resources:
  requests: {cpu: "4", memory: 16Gi}
  limits: {cpu: "4", memory: 16Gi}
