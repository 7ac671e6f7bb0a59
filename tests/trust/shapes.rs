//! Modules of about `n` instructions, each as large in one direction as it can be.

pub type Shape = fn(usize) -> String;

pub const SHAPES: [(&str, Shape); 22] = [
    ("chain", |n| {
        main_of(&each(n, |i, j| format!("%x{j} = {} i64 %x{i}, %a\n", ["add", "mul", "xor", "rotl"][i % 4])), n)
    }),
    ("all live", |n| {
        let loads = each(n / 2, |i, _| format!("%v{i} = volatile load i64 [%p + {}]\n", 8 * i));
        main_of(&(loads + &each(n / 2, |i, j| format!("%x{j} = xor i64 %x{i}, %v{}\n", n / 2 - j))), n / 2)
    }),
    ("carries", |n| {
        let link = |i, j| {
            let at = 8 * i;
            format!(
                "%v{i} = load i64 [%p + {at}]\n%s{i} = add i64 %v{i}, %a\n%t{i} = add i64 %s{i}, %x{i}
                %c{i} = icmp ult i64 %s{i}, %a\n%d{i} = icmp ult i64 %t{i}, %s{i}\n%e{i} = or i1 %c{i}, %d{i}
                %x{j} = zext i1 %e{i} to i64\nstore i64 %t{i}, [%p + {at}]\n"
            )
        };
        main_of(&each(n / 8, link).replacen("%s0, %x0", "%s0, 0", 1), n / 8)
    }),
    ("products", |n| {
        let link = |i, j| {
            let at = 8 * i;
            format!(
                "%v{i} = load i64 [%p + {at}]\n%w{i} = zext i64 %v{i} to i128\n%m{i} = mul i128 %w{i}, %big
                %c{i} = zext i64 %x{i} to i128\n%s{i} = add i128 %m{i}, %c{i}\n%l{i} = trunc i128 %s{i} to i64
                %h{i} = lshr i128 %s{i}, 64\n%x{j} = trunc i128 %h{i} to i64\nstore i64 %l{i}, [%p + {at}]\n"
            )
        };
        main_of(&format!("%big = zext i64 %a to i128\n{}", each(n / 9, link)), n / 9)
    }),
    ("memory", |n| {
        let step =
            |i, j| format!("store i64 %x{i}, [%p + {}]\n%x{j} = load i64 [%p + {}]\n", 8 * i, 8 * (i * 7 % n) + 4);
        main_of(&each(n / 2, step), n / 2)
    }),
    ("slots", |n| {
        let slots = each(n / 3, |i, _| format!("${i} = slot 8 align 8\n"));
        let step =
            |i, j| format!("store i64 %x{i}, [${i}]\n%v{i} = load i64 [${}]\n%x{j} = add i64 %v{i}, %x{i}\n", i / 2);
        main_of(&each(n / 3, step), n / 3).replacen("start:", &(slots + "start:"), 1)
    }),
    ("calls", |n| main_of(&each(n, |i, j| format!("%x{j} = call @outside(i64 %x{i}, ptr %p) -> i64\n")), n)),
    ("diamonds", |n| {
        let diamond = |i, j| {
            format!(
                "%c{i} = icmp ult i64 %x{i}, %a\nbranch %c{i}, l{i}, j{i}(%a)\nl{i}:\n%v{i} = load i64 [%p + {}]
                store i64 %x{i}, [%p]\njump j{i}(%v{i})\nj{i}(i64 %x{j}):\n",
                8 * i
            )
        };
        main_of(&each(n / 5, diamond), n / 5)
    }),
    ("selects", |n| {
        let diamond = |i, j| {
            format!(
                "%c{i} = icmp ult i64 %x{i}, %a\nbranch %c{i}, l{i}, j{i}(%a)\nl{i}:\n%v{i} = mul i64 %x{i}, 3
                jump j{i}(%v{i})\nj{i}(i64 %x{j}):\n"
            )
        };
        main_of(&each(n / 4, diamond), n / 4)
    }),
    ("early exits", |n| {
        let exit = |i, j| {
            format!(
                "%x{j} = load i64 [%p + {}]\n%c{i} = icmp eq i64 %x{j}, %x{i}\nbranch %c{i}, out({i}), b{i}\nb{i}:\n",
                8 * i
            )
        };
        main_of(&format!("{}jump out(0)\nout(i64 %x{n}):\n", each(n / 3, exit)), n)
    }),
    ("nested branches", |n| {
        let down = each(n / 5, |i, _| {
            format!("%c{i} = icmp ugt i64 %a, {i}\nbranch %c{i}, d{i}, u{i}\nd{i}:\nstore i64 {i}, [%p]\n")
        });
        main_of(&(down + &each(n / 5, |i, _| format!("jump u{0}\nu{0}:\nstore i8 1, [%p + {i}]\n", n / 5 - 1 - i))), 0)
    }),
    ("loops", |n| {
        let one = |i, j| {
            format!(
                "jump h{i}(0, %x{i})\nh{i}(i64 %i{i}, i64 %s{i}):\n%q{i} = ptradd %p, i64 %i{i}\n%v{i} = load i64 [%q{i}]
                %x{j} = add i64 %s{i}, %v{i}\n%k{i} = add i64 %i{i}, 8\n%c{i} = icmp ult i64 %k{i}, %a
                branch %c{i}, h{i}(%k{i}, %x{j}), e{i}\ne{i}:\n"
            )
        };
        main_of(&each(n / 7, one), n / 7)
    }),
    ("nested loops", |n| {
        const DEPTH: usize = 100;
        let nest = |nest, _| {
            let heads = each(DEPTH, |i, _| format!("jump h{nest}_{i}(0)\nh{nest}_{i}(i64 %i{nest}_{i}):\n"));
            let latch = |i, _| {
                let i = format!("{nest}_{}", DEPTH - 1 - i);
                format!(
                    "store i64 %i{i}, [%p]\n%k{i} = add i64 %i{i}, 1\n%c{i} = icmp ult i64 %k{i}, %a\nbranch %c{i}, h{i}(%k{i}), e{i}\ne{i}:\n"
                )
            };
            heads + &each(DEPTH, latch)
        };
        main_of(&each(n / 5 / DEPTH, nest), 0)
    }),
    ("long loop", |n| {
        let step = |i, j| {
            format!(
                "%v{i} = load i64 [%q + {0}]\n%x{j} = add i64 %x{i}, %v{i}\nstore i64 %x{j}, [%q + {0}]\n",
                8 * i + 8
            )
        };
        let body = each(n / 3, step).replacen("%x0", "%i", 1);
        let close = format!("%k = add i64 %i, {}\n%c = icmp ne i64 %k, %a\nbranch %c, h(%k), e\ne:\n", 8 * (n / 3));
        main_of(&format!("jump h(0)\nh(i64 %i):\n%q = ptradd %p, i64 %i\n{body}{close}"), n / 3)
    }),
    ("parameters", |n| {
        let list = |item: &dyn Fn(usize) -> String| (0..n / 3).map(item).collect::<Vec<_>>().join(", ");
        let body = each(n / 3, |i, j| format!("%n{i} = xor i64 %v{i}, %v{}\n", j % (n / 3)));
        let (first, params, next) =
            (list(&|i| i.to_string()), list(&|i| format!("i64 %v{i}")), list(&|i| format!("%n{i}")));
        main_of(
            &format!("jump h({first})\nh({params}):\n{body}%c = icmp ne i64 %n0, %a\nbranch %c, h({next}), e\ne:\n"),
            0,
        )
    }),
    ("switch", |n| {
        let cases = each(n / 3, |i, _| format!(", {}: c{i}", i + i / 50 * 1000));
        let arms = each(n / 3, |i, _| format!("c{i}:\nstore i64 %a, [%p + {i}]\njump out({i})\n"));
        main_of(&format!("switch i64 %a, out(0){cases}\n{arms}out(i64 %x1):\n"), 1)
    }),
    ("irreducible", |n| {
        let count = n / 4;
        let rung = |i, j| {
            format!(
                "r{i}:\n%v{i} = volatile load i8 [%p]\n%c{i} = icmp eq i8 %v{i}, 0\nbranch %c{i}, r{j}, r{}\n",
                (i * 7 + 3) % count
            )
        };
        main_of(&format!("%c = icmp eq i64 %a, 0\nbranch %c, r0, r{}\n{}r{count}:\n", count / 2, each(count, rung)), 0)
    }),
    ("functions", |n| each(n, |i, _| format!("func @f{i}(i64 %a) -> i64 {{\n%b = add i64 %a, {i}\nreturn %b\n}}\n"))),
    ("carry loops", |n| {
        let one = |i, j| format!("{}%x{j} = zext i1 %d{i} to i64\n", carry_loop(i));
        main_of(&each(n / 9, one), n / 9)
    }),
    ("small kernels", |n| each(n / 9, |i, _| format!("func @f{i}(ptr %p, i64 %a) {{\n{}return\n}}\n", carry_loop(i)))),
    ("call chain", |n| {
        let link = |i, j| {
            format!(
                "private func @f{i}(i64 %a) -> i64 {{\n%b = call @f{j}(i64 %a) -> i64\n%c = mul i64 %b, %a\nreturn %c\n}}\n"
            )
        };
        each(n / 3, link).replacen("private", "public", 1)
            + &format!("func @f{}(i64 %a) -> i64 {{\nreturn %a\n}}\n", n / 3)
    }),
    ("globals", |n| {
        let globals = each(n / 2, |i, _| format!("data @g{i} align 8 = (zeros 8, @g{})\n", i / 2));
        globals
            + &main_of(&each(n / 2, |i, j| format!("%v{i} = load i64 [@g{i}]\n%x{j} = add i64 %x{i}, %v{i}\n")), n / 2)
    }),
];

/// Joins a piece for each number below `count`, made from that number and the next.
fn each(count: usize, piece: impl Fn(usize, usize) -> String) -> String {
    (0..count).map(|i| piece(i, i + 1)).collect()
}

/// A function of `%p`, `%a` and `%x0` that returns the `%x` of this number.
fn main_of(body: &str, result: usize) -> String {
    format!("import @outside\nfunc @main(ptr %p, i64 %a, i64 %x0) -> i64 {{\nstart:\n{body}return %x{result}\n}}\n")
}

fn carry_loop(i: usize) -> String {
    format!(
        "jump h{i}(%p, %a, 0)\nh{i}(ptr %q{i}, i64 %i{i}, i1 %c{i}):\n%v{i} = load i64 [%q{i}]
        %s{i}, %d{i} = addc i64 %v{i}, %a, %c{i}\nstore i64 %s{i}, [%q{i}]\n%r{i} = ptradd %q{i}, i64 8
        %k{i} = add i64 %i{i}, -1\n%m{i} = icmp ne i64 %k{i}, 0\nbranch %m{i}, h{i}(%r{i}, %k{i}, %d{i}), e{i}\ne{i}:\n"
    )
}
