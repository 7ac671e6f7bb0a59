//! The whole pipeline, in order.

use flagmir_mir::Phase::{Machine, Physical, Portable};
use flagmir_passes::{
    Pass, Pipeline, carries, legalise, loops, machine, narrow, physical, portable, products, vectorise,
};

/// Every pass that a compiler runs by default.
pub fn standard_pipeline() -> Pipeline {
    let simplify = Pass::function("simplify", Portable, portable::simplify).cleanup();
    let promote = Pass::function("promote", Portable, portable::promote);
    let passes = [
        promote.clone(),
        Pass::module("inline", Portable, portable::inline),
        simplify.clone(),
        promote,
        Pass::function("forward", Portable, portable::forward),
        Pass::function("if-convert", Portable, portable::if_convert),
        Pass::function("thread-jumps", Portable, portable::thread_jumps),
        Pass::function("shape-loops", Portable, portable::shape_loops),
        simplify.clone(),
        Pass::function("reroll", Portable, portable::reroll),
        Pass::function("widen-counters", Portable, portable::widen_counters),
        Pass::function("hoist", Portable, portable::hoist),
        Pass::function("remainders", Portable, narrow::subtract_for_remainders),
        Pass::function("divide", Portable, portable::divide),
        Pass::function("branch-selects", Portable, narrow::branch_on_wide_selects),
        Pass::function("reloads", Portable, loops::drop_repeated_loads),
        Pass::function("wide-carries", Portable, carries::recognise_wide),
        Pass::module("split-wide", Portable, legalise::split_wide).required(),
        simplify.clone(),
        Pass::function("carries", Portable, carries::recognise),
        simplify.clone(),
        Pass::module("products", Portable, products::products),
        Pass::function("flatten", Portable, loops::flatten),
        Pass::function("fixed-loads", Portable, loops::hoist_fixed_loads),
        Pass::function("multiples", Portable, carries::merge_multiples),
        Pass::function("fuse", Portable, loops::fuse),
        simplify.clone(),
        Pass::function("vectorise", Portable, vectorise),
        simplify,
        Pass::function("carry-lanes", Portable, carries::carry_lanes),
        Pass::function("value-chains", Portable, carries::value_chains),
        Pass::function("reassociate", Portable, portable::reassociate),
        Pass::function("sink", Portable, loops::sink),
        Pass::function("reduce-strength", Portable, loops::reduce_strength),
        Pass::function("unroll", Portable, loops::unroll),
        Pass::function("value-chains", Portable, carries::value_chains_by_turns),
        Pass::function("reload-factors", Portable, carries::reload_factors),
        Pass::function("reorder", Portable, carries::reorder),
        Pass::function("exit-values", Portable, narrow::undo_last_steps),
        Pass::function("narrow-counters", Portable, narrow::narrow_counters),
        Pass::function("branch-selects", Portable, narrow::branch_on_selects),
        Pass::function("expand", Portable, legalise::expand).required(),
        Pass::function("select", Portable, machine::select).entering(Machine),
        Pass::function("replace-loops", Machine, machine::replace_loops),
        Pass::function("close-loops", Machine, machine::close_loops),
        Pass::function("dual-chains", Machine, machine::dual_chains),
        Pass::function("schedule", Machine, machine::schedule),
        Pass::function("carry-loops", Machine, machine::carry_loops),
        Pass::module("allocate", Machine, |functions, cx| physical::allocate_by_target(functions, cx))
            .or_by_function(physical::uses_shared_allocator, physical::allocate)
            .entering(Physical),
        Pass::function("compact", Physical, physical::compact),
        Pass::function("frame", Physical, physical::frame).required(),
        Pass::function("peephole", Physical, physical::peephole),
        Pass::function("layout", Physical, physical::layout),
    ];
    passes.into_iter().collect()
}
