"""`tinynet train`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tinynet import callbacks, clock, plots
from tinynet.cli import runs
from tinynet.cli.interrupts import prompt_interrupts
from tinynet.cli.plans import Plan, plan_for
from tinynet.cli.sources import DATA
from tinynet.pictures import FORMS
from tinynet.plots.canvas import save
from tinynet.recipes import RECIPES
from tinynet.study import reports


def add_options(parser: ArgumentParser) -> None:
    add, usual = parser.add_argument, "default: the recipe's"
    add("recipe", nargs="?", choices=RECIPES, help="may be left out with --from")
    add("--from", dest="model", type=Path, metavar="MODEL", help="fine-tune this model or run")
    add("--data", metavar="PATH", help=f"{DATA}; {usual}")
    add("--epochs", type=int, metavar="N", help=f"{usual}, or more for few images")
    add("--batch-size", type=int, metavar="N", help=f"{usual}, or less for few images")
    add("--learning-rate", type=float, metavar="RATE", help=f"a schedule's peak; {usual}")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--form", choices=FORMS, help="how pictures are prepared; default: told from them")
    add("--divide-by", type=float, metavar="N", help="for a MODEL that tinynet train did not make")
    add("--out", type=Path, metavar="DIR", help="default: a new folder in runs/")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--resume", action="store_true", help="go on from the last finished epoch")
    either.add_argument("--overwrite", action="store_true", help="replace the run that is in --out")
    parser.set_defaults(refuse=parser.error)


def train(options: Namespace, advice: str | None = None) -> int:
    """Train a recipe or fine-tune a model, test it and save it."""
    if not (options.recipe or options.model):
        options.refuse(f"name a recipe ({', '.join(RECIPES)}), or give --from MODEL")
    if options.divide_by is not None and not options.model:
        options.refuse("--divide-by is for the model of --from")
    plan, out = plan_and_earlier_run(options)
    if out and runs.is_finished(out):
        print("This run had already finished.")
        return conclude(out)
    if options.resume:
        print(f"Resuming {out}." if out else "No earlier run has these settings: starting anew.")
    out = out or runs.start(options.out, plan.settings, options.overwrite)

    model, facts = plan.model, plan.facts
    model.summary()
    backup = callbacks.BackupAndRestore(out / runs.CHECKPOINT, delete_checkpoint=False)
    advice = advice or f"Interrupted. Finished epochs are kept in {out}: add --resume to go on."
    with prompt_interrupts(advice) as stop, runs.released_if_empty(out):
        began, compiled_before = clock.now(), clock.spent.compiling
        history = model.fit(
            plan.x,
            plan.y,
            plan.batch_size,
            plan.epochs,
            callbacks=[backup, stop],
            validation_split=plan.validation_split,
        )
        seconds = {
            "fit_seconds": clock.now() - began,
            "compile_seconds": clock.spent.compiling - compiled_before,
        }
        model.save(out / runs.MODEL)
        x_test = facts.as_input(plan.test.images, model)
        report = reports.classification_report(model, x_test, plan.test_labels, facts.class_names)
        save(plots.history(history), out / runs.HISTORY)
        results = {
            key: value for key, value in plan.settings.items() if key not in runs.FINGERPRINTS
        }
        results |= {"test_accuracy": report.accuracy, "test_loss": report.loss}
        results |= {**seconds, "history": history.history}
        runs.write(out / runs.METRICS, results)
    return conclude(out)


def plan_and_earlier_run(options: Namespace) -> tuple[Plan, Path | None]:
    if options.resume and not (options.model or options.batch_size or options.learning_rate):
        for form in runs.format_1_forms(options.out, options.recipe):
            plan = plan_for(options, format_1_form=form)
            if out := runs.to_resume(options.out, plan.settings):
                return plan, out
    plan = plan_for(options)
    return plan, runs.to_resume(options.out, plan.settings) if options.resume else None


def conclude(out: Path) -> int:
    runs.drop_checkpoint(out)
    results = json.loads((out / runs.METRICS).read_bytes())
    accuracy, seconds = results["test_accuracy"], results["fit_seconds"]
    print(f"Test accuracy {accuracy:.2%} after {seconds:.1f} s of training. Results are in {out}.")
    return 0
