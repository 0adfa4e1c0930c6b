# Each recorded file, with the command that regenerates it. `make record`, in the repository's
# root, resumes them all. A command skips the runs that its file has; delete the file to redo them.
PYTHON ?= python
RUN = $(PYTHON) -m calibkit run --test-size 200 --out $@
SMOL = --model HuggingFaceTB/SmolLM2-135M
MEDIUM = --model HuggingFaceTB/SmolLM2-360M
LARGE = --model HuggingFaceTB/SmolLM2-1.7B
GPT2 = --model openai-community/gpt2
CLASSES = --task sst2,agnews,trec,dbpedia,rte,cb
OPEN = --task lama,mit_genre,mit_director,atis_airline,atis_date

FILES = $(addprefix smollm2-135m/,orders.jsonl patterns.jsonl label_words.jsonl \
          content_free.jsonl formats.jsonl classes.jsonl open_answers.jsonl lama_formats.jsonl) \
        $(addprefix gpt2/,classes.jsonl open_answers.jsonl) \
        $(addprefix smollm2-360m/,classes.jsonl open_answers.jsonl) smollm2-1.7b/classes.jsonl \
        $(addprefix smollm2-135m-instruct/,patterns.jsonl label_words.jsonl)
BOARDS = gpt2/leaderboard.jsonl smollm2-360m/leaderboard.jsonl
.PHONY: all $(FILES) $(BOARDS)
all: $(FILES) $(if $(SMS),$(BOARDS))

smollm2-135m/orders.jsonl:
	$(RUN) $(SMOL) --task sst2 --shots 4 --seeds 0,1,2,3,4,5,6,7,8,9 --orders 24
smollm2-135m/formats.jsonl:
	$(RUN) $(SMOL) --task sst2 --shots 4 --seeds 0,1,2 --formats all
smollm2-135m/patterns.jsonl:
	$(RUN) $(SMOL) --task sst2 --seeds 0,1,2 --patterns PPPP,NPPP,PNPP,PPNP,PPPN,NNPP,PPNN,PNNN,NNNP,NNNN
smollm2-135m/label_words.jsonl:
	$(RUN) $(SMOL) --task dbpedia --shots 0,4 --seeds 0,1,2 --formats whole_words
smollm2-135m/content_free.jsonl:
	$(RUN) $(SMOL) --task sst2 --shots 1 --seeds 0,1,2,3,4 $(INPUTS)
	$(RUN) $(SMOL) --task agnews --shots 0 $(INPUTS)
INPUTS = $(foreach text,N/A [MASK] the abc dasjhasjkdhjskdhds nfjkhdvy84tr9bpuirvwe,--content-free '$(text)') \
         --content-free '' --content-free 'the man.'
smollm2-135m/lama_formats.jsonl:
	$(RUN) $(SMOL) --task lama --shots 1 --seeds 0 --formats all

# The grid
smollm2-135m/classes.jsonl:
	$(RUN) $(SMOL) $(CLASSES) --shots 0,1,4,8,16 --seeds 0,1,2
smollm2-135m/open_answers.jsonl:
	$(RUN) $(SMOL) $(OPEN) --shots 0,1,4,8,16 --seeds 0,1,2
gpt2/classes.jsonl:
	$(RUN) $(GPT2) $(CLASSES) --shots 0,1,4,8,16 --seeds 0,1,2
gpt2/open_answers.jsonl:
	$(RUN) $(GPT2) $(OPEN) --shots 0,1,4,8,16 --seeds 0,1,2
smollm2-360m/classes.jsonl:
	$(RUN) $(MEDIUM) $(CLASSES) --shots 0,4 --seeds 0,1,2
smollm2-360m/open_answers.jsonl:
	$(RUN) $(MEDIUM) $(OPEN) --shots 0,4 --seeds 0,1,2
# These runs also join the leaderboard, but for `hidden`, which would nearly double their cost.
smollm2-1.7b/classes.jsonl:
	$(RUN) $(LARGE) --task sst2,trec,agnews,dbpedia --shots 4 --seeds 0,1 \
		--calibration none,contextual,domain,leave_one_out,neighbors

# The three biases, in a chat model
CHAT = --model HuggingFaceTB/SmolLM2-135M-Instruct --chat
smollm2-135m-instruct/patterns.jsonl:
	$(RUN) $(CHAT) --task sst2 --seeds 0,1,2 --patterns PPPP,NPPP,PPPN,NNNN
smollm2-135m-instruct/label_words.jsonl:
	$(RUN) $(CHAT) --task dbpedia --shots 0 --formats whole_words

# The leaderboard. It needs two files of yours: make record SMS=/path/to/... REVIEWS=/path/to/...
BOARD = $(PYTHON) ../../scripts/leaderboard.py --sms "$(SMS)" --reviews "$(REVIEWS)" --out $@
gpt2/leaderboard.jsonl:
	$(BOARD) $(GPT2)
smollm2-360m/leaderboard.jsonl:
	$(BOARD) $(MEDIUM)
