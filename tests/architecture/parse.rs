//! Collects the paths that each module names, and finds where they are defined.
//!
//! This is simpler than the compiler's name resolution: macros are not expanded, visibility is
//! ignored, an item or a `use` inside a function counts for its whole module, and a local variable
//! that shadows an imported name counts as that name.

use std::collections::{BTreeMap, BTreeSet};

use syn::buffer::{Cursor, TokenBuffer};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, Meta, UseTree, Visibility};

/// The text of each file, by a path such as `src/lib.rs`.
pub type Sources = BTreeMap<String, String>;
/// The segments of a Rust path. The last segment of a glob import is `*`.
type Path = Vec<String>;

#[derive(Default)]
pub struct Module {
    pub file: String,
    /// The paths in private `use` declarations, and in code and types.
    pub references: BTreeSet<Path>,
    /// The paths in `pub use` declarations, restricted or not.
    pub reexports: BTreeSet<Path>,
    /// The types of the inherent `impl` blocks.
    pub impls: Vec<Path>,
    defined: BTreeSet<String>,
    imported: BTreeMap<String, Path>,
    globs: Vec<Path>,
}

pub enum Target {
    Module(Path),
    /// The module that defines the item, and the item's name there.
    Item(Path, String),
    /// A name from another crate, a local variable or a generic parameter.
    Other,
}

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<Path, Module>,
}

impl Crate {
    pub fn parse(sources: &Sources) -> Self {
        let mut collector = Collector { sources, code: Self::default(), current: Path::new() };
        collector.read_file("src/lib.rs");
        collector.code
    }

    /// Returns the file and name of the item that `path` names in module `from`, or of every item
    /// if `path` is a glob. `visiting` has the globs being expanded, which may include each other.
    pub fn items(&self, from: &Path, path: &[String], visiting: &[&Path]) -> Vec<(&str, String)> {
        match self.resolve(from, path, &[]) {
            Target::Item(owner, name) => vec![(&self.modules[&owner].file, name)],
            Target::Module(owner) if path[path.len() - 1] == "*" && !visiting.contains(&&owner) => {
                let Module { file, defined, imported, globs, .. } = &self.modules[&owner];
                let visiting = [visiting, &[&owner]].concat();
                let imports = imported.values().chain(globs);
                let imports = imports.flat_map(|path| self.items(&owner, path, &visiting));
                defined.iter().map(|name| (file.as_str(), name.clone())).chain(imports).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Follows `path` from module `from` through imports and re-exports. `visiting` has the imports
    /// being followed, because an import cannot resolve through itself.
    pub fn resolve(&self, from: &Path, path: &[String], visiting: &[(&Path, &Path)]) -> Target {
        let mut module = from.clone();
        for (index, name) in path.iter().enumerate() {
            let target = match name.as_str() {
                "crate" => Target::Module(Path::new()),
                "super" => Target::Module(module[..module.len().saturating_sub(1)].to_vec()),
                "self" | "*" => continue,
                _ => match self.look_up(&module, name, index + 1 == path.len(), visiting) {
                    Some(target) => target,
                    None if index == 0 => Target::Other,
                    // The crate compiles, so a macro in that module must define the name.
                    None => Target::Item(module, name.clone()),
                },
            };
            let Target::Module(next) = target else { return target };
            module = next;
        }
        Target::Module(module)
    }

    fn look_up(
        &self,
        from: &Path,
        name: &str,
        is_last: bool,
        visiting: &[(&Path, &Path)],
    ) -> Option<Target> {
        let module = &self.modules[from];
        let child = [&from[..], &[name.into()]].concat();
        let is_new = |import: &&Path| !visiting.contains(&(from, import));
        let import = module.imported.get(name).filter(is_new);
        let is_defined = module.defined.contains(name);
        // A function may have the name of a module, but only the module can precede a `::`.
        if self.modules.contains_key(&child) && !(is_last && (is_defined || import.is_some())) {
            Some(Target::Module(child))
        } else if is_defined {
            Some(Target::Item(from.clone(), name.into()))
        } else if let Some(import) = import {
            Some(self.resolve(from, import, &[visiting, &[(from, import)]].concat()))
        } else {
            module.globs.iter().filter(is_new).find_map(|glob| {
                let visiting = [visiting, &[(from, glob)]].concat();
                let Target::Module(owner) = self.resolve(from, glob, &visiting) else {
                    return None;
                };
                self.look_up(&owner, name, is_last, &visiting)
            })
        }
    }
}

struct Collector<'a> {
    sources: &'a Sources,
    code: Crate,
    current: Path,
}

impl Collector<'_> {
    fn module(&mut self) -> &mut Module {
        self.code.modules.entry(self.current.clone()).or_default()
    }

    fn read_file(&mut self, file: &str) {
        self.module().file = file.into();
        let text = self.sources.get(file).unwrap_or_else(|| panic!("{file} is missing"));
        self.visit_file(&syn::parse_file(text).unwrap_or_else(|error| panic!("{file}: {error}")));
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree, is_public: bool) {
        let extended = |name: &dyn ToString| [prefix, &[name.to_string()]].concat();
        let (path, name) = match tree {
            UseTree::Path(path) => {
                return self.add_use(&extended(&path.ident), &path.tree, is_public);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(prefix, tree, is_public));
            }
            UseTree::Name(leaf) => (extended(&leaf.ident), leaf.ident.to_string()),
            UseTree::Rename(leaf) => (extended(&leaf.ident), leaf.rename.to_string()),
            UseTree::Glob(_) => (extended(&"*"), "*".into()),
        };
        let module = self.module();
        match name.as_str() {
            "*" => module.globs.push(path.clone()),
            "self" => _ = module.imported.insert(prefix[prefix.len() - 1].clone(), path.clone()),
            _ => _ = module.imported.insert(name, path.clone()),
        }
        if is_public { &mut module.reexports } else { &mut module.references }.insert(path);
    }

    /// Finds the paths in the arguments of a macro or an attribute, which `syn` leaves unparsed.
    fn add_tokens(&mut self, mut cursor: Cursor<'_>) {
        let mut paths = Vec::<Path>::new();
        // The punctuation since the last identifier, with a space for any other token.
        let mut separator = String::new();
        while let Some((token, rest)) = cursor.token_tree() {
            if let Some((inside, ..)) = cursor.any_group() {
                self.add_tokens(inside);
            }
            if cursor.ident().is_none() {
                separator.push(cursor.punct().map_or(' ', |(punct, _)| punct.as_char()));
            } else {
                match paths.last_mut() {
                    Some(path) if separator == "::" => path.push(token.to_string()),
                    // A field or a method is not a path.
                    _ if separator.trim_start() == "." => {}
                    _ => paths.push(vec![token.to_string()]),
                }
                separator.clear();
            }
            cursor = rest;
        }
        self.module().references.extend(paths);
    }
}

impl Visit<'_> for Collector<'_> {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Mod(item) => (&item.attrs, None),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Union(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return,
        };
        if !is_test_only(attributes) {
            self.module().defined.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_test_only(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let parent_file = self.module().file.clone();
        self.current.push(item.ident.to_string());
        if item.content.is_some() {
            self.module().file = parent_file;
            visit::visit_item_mod(self, item);
        } else if self.current != ["testing"] {
            let stem = format!("src/{}", self.current.join("/"));
            let is_file = self.sources.contains_key(&format!("{stem}.rs"));
            self.read_file(&(stem + if is_file { ".rs" } else { "/mod.rs" }));
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if let (None, syn::Type::Path(own_type)) = (&item.trait_, &*item.self_ty) {
            self.module().impls.push(segments(&own_type.path));
        }
        visit::visit_item_impl(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.module().references.insert(segments(path));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(TokenBuffer::new2(call.tokens.clone()).begin());
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        self.visit_path(&attribute.path);
        self.add_tokens(TokenBuffer::new2(attribute.tokens.clone()).begin());
    }
}

fn segments(path: &syn::Path) -> Path {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        matches!(&attribute.meta, Meta::List(list)
            if list.path.is_ident("cfg") && list.tokens.to_string() == "test")
    })
}
