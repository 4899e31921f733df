#include "checkpoint/conventions.h"

#define WORD "(?:^|[^a-z])"
#define NUMBER "(\\d+)(?![a-z\\d]|\\.\\d)"

StepName step_names[] = {
    /* fairseq: epoch, then updates */
    {{.source = "^checkpoint_\\d+_(\\d+)(?:-shard0)?$"}, .unit = UNIT_STEP},
    /* Composer */
    {{.source = "^ep\\d+-ba(\\d+)"}, .unit = UNIT_STEP},
    /* timm's saves within an epoch, and Lightning's before a requeue */
    {{.source = "^recovery-(\\d+)-\\d+$"}, .unit = UNIT_EPOCH, .low_priority = true},
    {{.source = "^hpc_ckpt_(\\d+)$"}, .low_priority = true},
    /* Lightning, NeMo, DeepSpeed, Megatron, torchtitan, verl, MMEngine, kohya */
    {{.source = WORD "(?:(?:global)?steps?|iter(?:ation)?s?|updates?)[-_=: ]?" NUMBER},
     .unit = UNIT_STEP},
    /* The same by epoch, and Ultralytics */
    {{.source = WORD "(?:epochs?|ep)[-_=: ]?" NUMBER}, .unit = UNIT_EPOCH},
    /* HF Trainer, accelerate, diffusers, timm, fairseq, detectron2 */
    {{.source =
          WORD "(?:checkpoint|ckpt|chkpt|snapshot|state|model|weights|save)[-_=:+. ]?" NUMBER},
     .unit = UNIT_UNKNOWN},
    /* Orbax, and hand-made folders */
    {{.source = "^(\\d+)$"}, .unit = UNIT_UNKNOWN},
    /* kohya */
    {{.source = "-(\\d+)-state$"}, .unit = UNIT_EPOCH},
    {{.source = "(?:[-_ ]|[a-z]\\.)(\\d+)$"}, .files_only = true},
    /* Keras: epoch, then the metric */
    {{.source = "(?:^|[-_ ]|[a-z]\\.)(\\d+)[-_]-?(?:\\d+\\.\\d+|nan)$"}, .files_only = true},
    {{.source = "^(\\d+)[-_][a-z]"}, .files_only = true},
    {.pattern.source = NULL},
};

Pattern last_name = {.source = "^(?:last|latest)(?:-rank0)?$|[-_.](?:last|latest)$|"
                               "^(?:last|latest)[-_](?:model|checkpoint|ckpt)$"};
Pattern best_name = {.source = "^best(?:$|[-_.])|[-_.]best(?:$|_)"};
Pattern final_name = {.source = "^(?:(?:checkpoint|ckpt|model)[-_])?(?:final|last|latest|best)$|"
                                "^(?:final|last|latest|best)[-_](?:model|checkpoint|ckpt)$"};
Pattern ema_name = {.source = "(?:^|[-_./])ema(?:$|[-_./])"};

#define OPTIMIZER "(?:optimizer|optim|opt)(?:_state)?(?:[-_]\\d+)?"
#define SCHEDULER "(?:(?:lr_)?scheduler|scaler)(?:[-_]\\d+)?"

Pattern shard_name = {
    .source = "-\\d+-of-\\d+$|zero_pp_rank_|^mp_rank_\\d|^expp_rank_|^layer_\\d+.*model_states$|"
              "_world_size_\\d+_rank_\\d+$|-(?:rank|shard)0*[1-9]\\d*$|^consolidated\\.\\d+$|"
              "^(?:rank|shard|part)(?:[-_]?\\d+)?$"};
Pattern other_state_name = {
    .source =
        "^(?:rng_state|random_states|custom_checkpoint|sampler|dl_state_dict|dataloader|"
        "training_args)(?:[-_]?\\d+)?$|^" SCHEDULER "$|^data(?:_\\d+)?$|^extra_state_world_size_"};
Pattern index_name = {.source = "\\.index\\.json$|mp_rank_00_model_states\\.pt$"};
Pattern dcp_marker_name = {.source = "^(?:__\\d+)?\\.metadata$"};
Pattern optimizer_name = {.source = "^" OPTIMIZER "$|_optim_states$|^optim_world_size_"};
Pattern required_name = {.source = "^" OPTIMIZER "$|^" SCHEDULER "$|^training_args$"};
Pattern metadata_name = {.source = "^(?:train|trainer|progress)$|^(?:(?:train|training|trainer|"
                                   "extra|client|recipe)[-_])?(?:state|states|meta|metadata|info|"
                                   "metrics|stats|args|config|common)$"};
Pattern not_step_name = {
    .source = WORD "(?:seed|version|fold|run|job|trial|exp|split|task|sample|class)[-_= ]?\\d+$"};
/* The second is what Lightning makes of a name with a metric such as val/loss. */
Pattern checkpoint_only_name = {
    .source = "^(?:(?:checkpoint|ckpt|global|epoch|step|iter)[-_=]?\\d*[-_]?)+\\d$|"
              "^(?:.*-)?(?:epoch|step)=\\d.*-(?:val|valid|validation|eval|test|train)$"};
#define IN_NAME(words)                                                                             \
    "^(?!model|checkpoint|ckpt|.*(?:with|and)[-_])(?:.*[-_.])?(?:" words ")(?:$|[-_.\\d])"

Pattern optimizer_word = {.source = IN_NAME("optim(?:i[sz]ers?)?[gd]?")};
Pattern other_state_word = {
    .source = IN_NAME("schedulers?[gd]?|scaler|rng|random_states?|sampler|dataloader")};
Pattern discriminator_word = {
    .source = "(?:^|[-_./])(?:d|netd|dis|disc|discriminators?|critic)(?:$|[-_./])"};
Pattern done_name = {.source = "^[._]?(?:done|success|completed?|finished)(?:\\.txt)?$"};
Pattern adapter_name = {.source = "^adapter_model|lora"};
Pattern rank_name = {.source = "(?:^|[-_.])(?:rank|shard|part|tp|pp|mp)[-_]?\\d"};
Pattern state_text_name = {.source = "^(?:(?:train(?:ing|er)?_|recipe_|scheduler_)?state|training_"
                                     "step|optimizer\\w*|ckpt)\\.(?:json|ya?ml)$"};
Pattern record_file_name = {.source =
                                "^(?!\\.|.*config)(?:ckpt|.*(?:metric|result|score|eval|val|"
                                "test|stat|step|meta|info|summary|progress|perf|loss|accuracy).*)"
                                "\\.(?:json|ya?ml)$"};
Pattern other_suffix_name = {
    .source =
        "\\.(?:txt|log|out|err|md|csv|tsv|jsonl?|ya?ml|toml|xml|html|py|sh|png|jpe?g|gif|svg|"
        "pdf|mp[34]|wav|flac|np[yz]|parquet|arrow|onnx|gguf|pb|tflite|index|meta|distcp|gz|tgz|"
        "zst|xz|bz2|lz4|lock|done|md5|sha\\d*|symlink|data-\\d+-of-\\d+)$|tfevents"};
Pattern array_tree_name = {.source = "^(?:params|variables|flax_model|(?:train_?)?state)$"};
Pattern split_name = {.source = "=.*\\.ckpt$"};
Pattern rolling_name = {
    .source = "^(?:checkpoint|ckpt|snapshot|(?:(?:checkpoint|ckpt)[-_])?(?:current|resume|rolling|"
              "autosave|emergency|interrupt(?:ed)?|preempt(?:ed)?)(?:[-_](?:checkpoint|ckpt|model|"
              "state))?)$"};
Pattern second_model_name = {.source = "^(?:pytorch_)?model_[1-9]$"}; /* accelerate */

Pattern temporary_name = {
    .source = "\\.(?:tmp|temp|part|partial|incomplete|crdownload)$|^\\.tmp|\\._COPYING_$|"
              "-unfinished$|\\.orbax-checkpoint-tmp|^tmp[-_.](?:checkpoint|pth|ckpt)|_tmp\\.pth|"
              "^(?:checkpoint|ckpt|epoch|(?:global_)?step|iter)[-_]?\\d.*[-_]tmp$"};
Pattern model_folder_name = {
    .source = "^(?:pytorch_model(?:_fsdp)?(?:_\\d+)?|optimizer(?:_\\d+)?|checkpoint|"
              "global_step\\d+|(?:unet|transformer|controlnet|model)(?:_ema)?|ema|weights|actor|"
              "critic|dist_ckpt|mp_rank_\\d+(?:_\\d+)*|default|state|params|items|"
              "pretrained_model|hf_model|policy|training_state|optim)$"};
Pattern tag_folder_name = {.source = "^global_step\\d+$"};
Pattern trainer_file_name = {.source = "^(?:rng_state|random_states)(?:_\\d+)?\\.|^scheduler\\."};

const char *const unfinished_markers[] = {"-unfinished" /* NeMo */, NULL};

const char *const completion_markers[] = {
    "trainer_state.json",  /* HF Trainer */
    "random_states_0.pkl", /* accelerate, diffusers, kohya */
    "metadata.json",       /* Megatron */
    "data.pt",             /* verl */
    "commit_success.txt",  /* Orbax on object stores */
    NULL,
};

MarkerRule marker_rules[] = {
    /* HF Trainer, whose save_model() writes the first of these too, but none of the second. */
    {"training_args.bin", {.source = "^rng_state(?:_\\d+)?\\.pth$"}, "trainer_state.json"},
    {.file = NULL},
};

const char tracker_file[] = "latest_checkpointed_iteration.txt"; /* Megatron, verl */

const char *const weights_files[] = {
    "model",
    "pytorch_model",
    "diffusion_pytorch_model",
    "adapter_model",
    "pytorch_lora_weights",
    "pytorch_model_fsdp", /* accelerate */
    "model_weights",      /* NeMo */
    "composer_states",
    "weights",
    "checkpoint",
    "ckpt",
    NULL,
};

UnsupportedLayout unsupported_layouts[] = {
    {{.source = "^(?:model_optim_rng|common)\\.pt$"},
     "Megatron",
     "of its parallel formats only torch_dist is read"},
    {{.source = "^consolidated\\.0*[1-9]\\d*\\.pth$"},
     "tensor parallel",
     "each file holds only its own slices"},
    {.name = NULL},
};

const char *const weights_keys[] = {
    "state_dict",  /* Lightning, NeMo, timm, MMEngine */
    "model",       /* fairseq, detectron2, nanoGPT */
    "module",      /* DeepSpeed */
    "state.model", /* Composer */
    "net",
    "model_state_dict",
    "model_state",
    "network",
    "net_state_dict",
    "network_weights",
    "model_weights",
    "weights",
    "params",
    "app.model",
    NULL,
};

const char *const ema_keys[] = {
    "state_dict_ema",                 /* timm */
    "extra_state.ema",                /* fairseq */
    "state.algorithms.EMA.ema_model", /* Composer */
    "model_ema",
    "ema_state_dict",
    "ema_model",
    "model_ema_state_dict",
    "ema_model_state_dict",
    "ema_state",
    "net_ema",
    "G_ema", /* StyleGAN */
    "params_ema",
    "ema.module",
    "ema.model",
    "ema.shadow",
    "ema.state_dict",
    "ema",
    NULL,
};

const SwappedKeys swapped_keys[] = {
    /* Lightning's WeightAveraging */
    {"current_model_state", false, "state_dict", "current_model_state", NULL},
    /* MMEngine */
    {"ema_state_dict.steps", false, "state_dict", "ema_state_dict", "module."},
    /* Composer */
    {"state.algorithms.EMA.ema_weights_active", true, "state.model",
     "state.algorithms.EMA.ema_model", NULL},
    {.sign = NULL},
};

Pattern counter_key = {
    .source = "^(?:(?:ss|cur|curr|current|last|start|next|global|completed|finished|trained)_?)*"
              "(?:epoch|steps?|iter|iters|iteration|it|itr|updates?|batch|nimg)"
              "(?:_?(?:count|counter|num|idx|index|id|no|done|idx_train))?$|"
              "^(?:num_updates|num_timesteps|n_iter|total_it|epochs_(?:run|done|trained)|train(?:"
              "ing)?_step)$"};
Pattern counter_label = {.source = "(?:epoch|step|iter|iteration)s?$"};
Pattern settings_key = {
    .source = "^(?:opts?|options|cfg|conf|hparams|hyper_?parameters|params|callbacks|loops)$|"
              "(?:args|config)$|optim|(?:^|_)(?:ema|rng)|random"};
Pattern scores_key = {
    .source = "metric|stats|score|result|val|eval|test|loss|history|^(?:logs?|meta|info)$"};
const char *const counter_paths[] = {"optimizer_history.-1.num_updates" /* fairseq */, NULL};

const ScoreKeys score_keys[] = {
    {"timm", "metric", "args.eval_metric", NULL, "args.yaml", "eval_metric"},
    {"fairseq", "extra_state.val_loss", "cfg.checkpoint.best_checkpoint_metric",
     "cfg.checkpoint.maximize_best_checkpoint_metric", NULL, NULL},
    {"fairseq", "extra_state.val_loss", "args.best_checkpoint_metric",
     "args.maximize_best_checkpoint_metric", NULL, NULL},
    {.trainer = NULL},
};

#define QUALIFIERS "(?:[-_/@. ]?(?:epoch|step|avg|mean|rate|ema|macro|micro|val|top|at|\\d++))*$"

Pattern lower_is_better = {.source =
                               "(?:loss|error|perplexity|" WORD
                               "(?:err|wer|cer|eer|ppl|mse|mae|rmse|mape|nll|fid|lpips|bp[bcd])"
                               ")" QUALIFIERS};
Pattern higher_is_better = {
    .source = "(?:accuracy|" WORD "(?:acc|top[15]|prec|precision|recall|f1(?:_?score)?|auc|auroc|"
              "m?ap|m?iou|dice|(?:sacre)?bleu|rouge\\w*|psnr|ssim|reward|fitness|exact_match|ndcg|"
              "mrr))" QUALIFIERS};
Pattern running_metric = {.source = "(?:^|[._])(?:max|min|best)_|_(?:best|max|min)$"};
Pattern held_out_metric = {
    .source =
        WORD "(?:val|valid|validation|eval|dev|test|hold_?out|held_?out|oof)(?:$|[^a-z]|loss|acc)"};
Pattern training_metric = {.source =
                               WORD "(?:train|training|trn|tr|running)(?:$|[^a-z]|loss|acc)|" WORD
                                    "loss" QUALIFIERS};
Pattern nameless_metric = {.source = "^(?:(?:best|val|eval)_)?(?:metric|score)$"};
/* Counters, settings, and metrics turned upside down. */
Pattern not_metric_name = {
    .source = "^(?:epochs?|(?:global_)?steps?|iter(?:ation)?s?|consumed_samples|lr|wd|seed|bs|"
              "precision|(?:mixed|matmul)_precision)$|" WORD "(?:neg|negative|inv|grad|use)[-_]"};
